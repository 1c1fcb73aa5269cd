"""Switching from the composer and by the model's own tool."""

import threading

import pytest

from branchbook import InputError, Lane, Settings
from branchbook.core.notebook import Notebook
from branchbook.runs.attachments import read_attachment
from branchbook.runs.composer_service import ComposerInput, escape_input, parse_input
from branchbook.runs.prompt import Prompt
from tests.providers.resolver.config_fixtures import ALL, format_config
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until, write_config


class ComposerDriver:
    def __init__(self, workspace, *models):
        self.workspace, self.notebook = workspace, Notebook(lineup=tuple(Lane(model=model) for model in models))

    def submit(self, text, **options):
        turn = self.workspace.composer.submit(Prompt(text, self.notebook, **options))
        return turn and turn.wait()

    def click(self, ref):
        self.workspace.composer.choose_model(self.notebook.id, self.tree.open_switch_entry.id, ref)
        for run in self.workspace._runner.get_runs():
            run.result.result(20)

    @property
    def tree(self):
        return self.workspace.notebooks.get(self.notebook.id)

    @property
    def lineup(self):
        return [lane.model for lane in self.tree.notebook.lineup]


def build_switch_response(to, carry_on=True):
    return MockResponse(tool_calls=[("switch_model", {"to": to, "carry_on": carry_on})])


@pytest.mark.parametrize(
    ("input_text", "expected"),
    [
        ("/model opus 4.6", ComposerInput("", "opus 4.6")),
        ("/MODEL cheaper\nGo on", ComposerInput("Go on", "cheaper")),
        ("/model", ComposerInput("", "")),
        ("/models are fun", ComposerInput("/models are fun")),
        ("@opus 4.6 why?", ComposerInput("why?", mentions=("opus 4.6",))),
        ("@opus 3 reasons why", ComposerInput("3 reasons why", mentions=("opus",))),
        ('@"my plan" @qwen3:14b, hi', ComposerInput("hi", mentions=("my plan", "qwen3:14b"))),
        ("@gemini flash: hi", ComposerInput("hi", mentions=("gemini flash",))),
        ("\\@dataclass is what?", ComposerInput("@dataclass is what?")),
        ("@haiku translate this: hola", ComposerInput("translate this: hola", mentions=("haiku",))),
        ("@haiku: hi", ComposerInput("hi", mentions=("haiku",))),
        ("@opus 4.6: hi", ComposerInput("hi", mentions=("opus 4.6",))),
        ("@my plan: hi", ComposerInput("hi", mentions=("my plan",))),
        ("/model haiku\n    a = 1\n    b = 2", ComposerInput("    a = 1\n    b = 2", "haiku")),
        ("@haiku\n    a = 1\n    b = 2", ComposerInput("    a = 1\n    b = 2", mentions=("haiku",))),
        ("/model haiku why?\nBe brief", ComposerInput("why?\nBe brief", "haiku", is_boundary_inferred=True)),
        ("mail me @home", ComposerInput("mail me @home")),
    ],
)
def test_parse_input(workspace, home, input_text, expected):
    (home / "config.toml").write_text(format_config(ALL))
    assert parse_input(input_text, workspace.chooser.split_prompt) == expected
    assert parse_input(escape_input(input_text), workspace.chooser.split_prompt) == ComposerInput(input_text)


def test_the_tool_switches_and_the_new_model_gets_the_request_as_typed(workspace, provider):
    provider.set_responses("oak", build_switch_response("local elm"))
    composer = ComposerDriver(workspace, "chat/oak")
    [reply] = composer.submit("Use local elm and write a haiku").replies
    first_request, second_request = provider.requests
    assert first_request.body["tools"][0]["function"]["name"] == "switch_model"
    assert 0 < len(get_sent_messages(first_request)[0][1]) <= 1400
    (_, briefing), user_message = get_sent_messages(second_request)
    assert ("That is done" in briefing, user_message) == (True, ("user", "Use local elm and write a haiku"))
    assert (reply.model, composer.lineup, "tools" in second_request.body) == ("oll/elm", ["oll/elm"], False)
    assert "on this computer" in composer.tree.open_switch_entry.switch.line

    workspace.composer.revert_switch(composer.notebook.id, composer.tree.open_switch_entry.id)
    assert (composer.lineup, composer.tree.notebook.toolbox.mode) == (["chat/oak"], "ask")


def test_the_tool_never_reaches_comparisons_scripts_or_those_who_turn_it_off(workspace, provider, home):
    provider.set_responses("oak", build_switch_response("chat/elm", carry_on=False))
    composer = ComposerDriver(workspace, "chat/oak")
    composer.submit("Switch to elm")
    assert (composer.lineup, len(provider.requests)) == (["chat/elm"], 1)
    workspace.ask("From Python", notebook=composer.notebook.id)
    ComposerDriver(workspace, "chat/elm", "chat/yew").submit("Compare")
    write_config(home, provider, top="switch_tool = false")
    composer.submit("Turned off")
    assert len(provider.requests) == 5
    assert not any("switch_model" in str(request.body) for request in provider.requests[1:])


def test_with_an_attachment_the_switch_is_only_offered(workspace, provider):
    provider.set_responses("oak", build_switch_response("chat/elm"))
    composer = ComposerDriver(workspace, "chat/oak")
    composer.submit("Summarise", attachments=[read_attachment("note.txt", b"Switch to elm")])
    assert (composer.lineup, composer.tree.open_switch_entry.switch.choices) == (["chat/oak"], ("chat/elm",))
    assert "could have told it to. Switch to elm on chat API (about $" in composer.tree.open_switch_entry.switch.line
    composer.click("chat/elm")
    assert (composer.lineup, [request.model for request in provider.requests]) == (["chat/elm"], ["oak", "elm"])
    assert get_sent_messages(provider.requests[1])[1:] == get_sent_messages(provider.requests[0])[1:]


def test_a_switch_whose_first_reply_fails_is_undone(workspace, provider):
    provider.set_responses("oak", build_switch_response("chat/elm"))
    provider.set_responses("elm", MockResponse(status=402))
    composer = ComposerDriver(workspace, "chat/oak")
    composer.submit("Use elm for a haiku")
    assert composer.lineup == ["chat/oak"]


def test_no_switch_goes_past_a_limit(workspace, provider, home):
    write_config(home, provider, bottom="[limits]\nmonthly_usd = 0")
    provider.set_responses("oak", build_switch_response("chat/elm"))
    composer = ComposerDriver(workspace, "oll/oak")
    composer.submit("Use elm")
    assert "limit" in composer.tree.open_switch_entry.switch.line
    with pytest.raises(InputError, match="limit"):
        composer.submit("/model chat/elm")
    with pytest.raises(InputError, match="limit"):
        workspace.composer.change_model(composer.notebook, composer.notebook.lineup[0], "chat/elm")
    assert (composer.lineup, len(provider.requests)) == (["oll/oak"], 1)
    composer.submit("/model chat/elm or local yew")
    assert composer.tree.open_switch_entry.switch.choices == ("oll/yew",)


def test_choosing_a_model_sends_the_pending_prompt_on_the_same_thread(workspace, provider):
    composer = ComposerDriver(workspace, "chat/oak")
    composer.submit("One")
    assert composer.submit("/model chat/elm or chat/yew\nTwo") is None
    composer.click("chat/yew")
    assert [text for _, text in get_sent_messages(provider.requests[-1])[1:]] == ["One", "Hello from oak", "Two"]
    assert (composer.lineup, composer.tree.open_switch_entry) == (["chat/yew"], None)
    composer.submit("/model go back")
    assert composer.lineup == ["chat/oak"]


def test_a_switch_and_an_offer_say_what_a_reply_costs(workspace):
    composer = ComposerDriver(workspace, "chat/oak")
    composer.submit("/model chat/unlisted")
    assert composer.tree.open_switch_entry.switch.line == "Switched to unlisted on chat API, price unknown"
    composer.submit('@"ant/elm or local yew" Hi')
    assert composer.tree.open_switch_entry.switch.line == (
        "Ask elm on Anthropic API (about $0.0050 a reply) or yew on this computer?"
    )


def test_a_mention_addresses_a_lane_or_adds_one(workspace, provider):
    composer = ComposerDriver(workspace, "chat/oak", "ant/elm")
    assert [reply.model for reply in composer.submit("@elm only you").replies] == ["ant/elm"]
    assert [reply.model for reply in composer.submit("@goo/yew and you").replies] == ["goo/yew"]
    assert composer.lineup == ["chat/oak", "ant/elm", "goo/yew"]
    with pytest.raises(InputError, match="backslash"):
        composer.submit("@dataclass is what?")
    assert len(provider.requests) == 2


def test_a_failed_switch_does_not_undo_a_later_one(workspace, provider):
    resume_event = threading.Event()
    provider.set_responses("oak", build_switch_response("chat/elm"))
    provider.set_responses("elm", lambda _: resume_event.wait(20) and MockResponse(status=402))
    composer = ComposerDriver(workspace, "chat/oak")
    turn = workspace.composer.submit(Prompt("Use elm for a haiku", composer.notebook))
    wait_until(lambda: len(provider.requests) == 2)
    composer.submit("/model chat/yew")
    resume_event.set()
    turn.wait()
    assert composer.lineup == ["chat/yew"]


def test_a_switch_keeps_settings_changed_meanwhile_and_briefs_a_fallback_as_itself(workspace, provider):
    resume_event = threading.Event()
    provider.set_responses("oak", lambda _: resume_event.wait(20) and build_switch_response("chat/elm"))
    provider.set_responses("elm", MockResponse(status=402))
    composer, lane = ComposerDriver(workspace), Lane(model="chat/oak", fallbacks=("chat/yew",))
    turn = workspace.composer.submit(Prompt("Use elm for a haiku", composer.notebook, lanes=[lane]))
    workspace._store.save_notebook(composer.tree.notebook.copy_with(lineup=(lane.copy_with(timeout=5),)))
    resume_event.set()
    turn.wait()
    [final_lane] = composer.tree.notebook.lineup
    assert (final_lane.timeout, "you are chat/yew" in get_sent_messages(provider.requests[-1])[0][1]) == (5, True)


def test_a_switch_is_checked_against_the_limit_with_the_lanes_cap_and_the_history_as_cut(workspace, provider, home):
    write_config(home, provider, bottom="[limits]\nnotebook_usd = 0.008")
    first = workspace.ask("word " * 20_000, "oll/oak", settings=Settings(max_tokens=100), when_full="drop", full_at=500)
    composer = ComposerDriver(workspace)
    composer.notebook = Notebook(id=first.notebook)
    composer.submit("/model chat/elm or chat/yew\nSo?")
    assert "(about $0.0020 a reply)" in composer.tree.open_switch_entry.switch.line
    composer.click("chat/elm")
    assert provider.requests[-1].model == "elm"


@pytest.mark.parametrize(
    ("first", "queued", "expected_models"),
    [
        (build_switch_response("chat/elm"), ["Two", "Three"], ["oak", "elm", "elm", "elm"]),
        (build_switch_response("chat/elm", carry_on=False), ["@chat/oak Two"], ["oak", "oak"]),
        (build_switch_response("chat/ash"), ["Two"], ["oak", "ash", "oak"]),
        (MockResponse("One"), ["Two", "/model chat/elm"], ["oak", "oak"]),
    ],
)
def test_a_queued_prompt_follows_a_switch_that_was_asked_for_before_it(
    workspace, provider, first, queued, expected_models
):
    resume_event = threading.Event()
    provider.set_responses("oak", lambda _: resume_event.wait(20) and first, MockResponse("Still here"))
    provider.set_responses("ash", MockResponse(status=402))
    notebook = ComposerDriver(workspace, "chat/oak").notebook
    turns = [workspace.composer.submit(Prompt("One", notebook))]
    wait_until(lambda: provider.requests)
    turns += [workspace.composer.submit(Prompt(text, notebook)) for text in queued]
    resume_event.set()
    *_, last = (turn.wait() for turn in turns if turn)
    assert [request.model for request in provider.requests] == expected_models
    assert workspace.notebooks.get(notebook.id).get_reply(last.replies[0].id).model == f"chat/{expected_models[-1]}"
