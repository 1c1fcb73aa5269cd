"""The notebook's dialogs, driven without a browser."""

import random
import re

import pytest

from branchbook import InputError, Lane, Settings
from branchbook.core.formatting import format_usd
from branchbook.core.notebook import Notebook
from branchbook.formats.exporting import FORMATS
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.dialogs.registry import DIALOGS_BY_NAME
from tests.support.factories.exports import build_marked_notebook, store_archive
from tests.support.live_tab import LiveTab
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until

pytestmark = pytest.mark.usefixtures("app_workspace")


def get_notebook(tab):
    return tab.tree.notebook


def test_markup_stays_text_in_every_dialog_and_bar(workspace):
    tree = store_archive(workspace, build_marked_notebook(lambda field: f"{field}</textarea></select>\"'><u>x</u>"))
    tab, cell = LiveTab(workspace, tree.notebook.id), tree.active_branch[0]
    target_ids = {"edit": cell.id, "lane": tree.notebook.lineup[0].id}
    extra_choices = {
        "compare": ["Two threads", "Along this branch"],
        "lane": ["Change model", "Rule"],
        "share": ["One branch", *(kind.label for kind in FORMATS.values()), "Chosen cells"],
    }
    rendered = [tab.get_html("notebook"), tab.get_html("composer")]
    for name in DIALOGS_BY_NAME:
        tab.click(name, id=target_ids.get(name, tree.get_answers(cell.id)[0].id))
        rendered.append(tab.dialog)
        for choice in extra_choices.get(name, ()):
            tab.select_option(choice)
            rendered.append(tab.dialog)
    assert [html for html in rendered if "<u>" in html or "bb-problem" in html] == []
    assert sum("&lt;u&gt;" in html for html in rendered) > 12


def test_an_unsaved_notebook_is_stored_on_its_first_content(workspace):
    tab = LiveTab(workspace, unsaved_notebooks.add_unsaved(Notebook(lineup=(Lane(model="chat/oak"),))).notebook.id)
    tab.click("add_models")
    tab.fill("Search models", "", enter=True)
    tab.fill("Search models", "ant yew", enter=True)
    assert "Lineup: chat/oak, ant/yew<" in tab.dialog
    assert workspace.notebooks.search() == []
    tab.click("note")
    tab.fill("Note", "A thought", enter=True)
    [stored] = workspace.notebooks.search()
    assert (stored.title, len(workspace.notebooks.get(stored.id).notebook.lineup)) == ("A thought", 2)


def test_a_rule_needs_two_models_and_other_tabs_keep_their_input(tab):
    tab.click("lane", id=get_notebook(tab).lineup[0].id)
    tab.fill("Temperature", "0.3")
    tab.select_option("Rule")
    tab.fill("Model 2", "oak on chat")
    tab.press("Use this rule")
    assert "this one names 1" in tab.dialog
    tab.select_option("Settings")
    tab.fill("Fallback 1", "goo/ash")
    tab.fill("Fallback 2", "oai/yew")
    tab.fill("Fallback 1", "", enter=True)
    lane = get_notebook(tab).lineup[0]
    assert (tab.dialog, lane.settings.temperature, lane.fallbacks) == ("", 0.3, ("oai/yew",))

    tab.click("lane", id=lane.id)
    tab.select_option("Rule")
    tab.select_option("Fastest")
    tab.fill("Model 2", "goo/ash", enter=True)
    assert get_notebook(tab).lineup[0].rule.model_dump() == {"kind": "fastest", "among": ("chat/oak", "goo/ash")}


def test_a_lane_whose_connection_is_gone_can_be_removed(tab, workspace):
    workspace.notebooks.change_lineup(
        get_notebook(tab).id, lambda tree: [*tree.notebook.lineup, Lane(model="gone/oak")]
    )
    tab.click("lane", id=get_notebook(tab).lineup[-1].id)
    assert "gone" in tab.dialog.partition('role="alert"')[2]
    tab.press("Remove lane")
    assert [lane.model for lane in get_notebook(tab).lineup] == ["chat/oak", "ant/elm"]


def test_an_invalid_setting_reverts_to_the_stored_value(tab):
    tab.click("tools")
    tab.select_option("Auto")
    tab.fill("Step limit", "500")
    assert "less than or equal to 100" in tab.dialog
    assert 'value="8"' in tab.get_html(tab.find_field("Step limit"))
    tab.fill("Step limit", "3")
    assert (get_notebook(tab).toolbox.step_limit, "bb-problem" in tab.dialog) == (3, False)


def test_a_press_that_is_repeated_over_a_new_socket_pays_once(tab, workspace, provider):
    tab.click("edit", id=get_notebook(tab).tip)
    field, key = tab.find_field("Prompt"), tab.view.dialog.state.key
    for current_tab in (tab, LiveTab(workspace, get_notebook(tab).id, tab.session)):
        current_tab.click("report", dialog=key, values={field: ["Hello"]}, pressed=field)
        assert current_tab.dialog == ""
    wait_until(lambda: not workspace.notebooks.get(get_notebook(tab).id).running_replies)
    assert len(provider.requests) == 4
    with pytest.raises(InputError, match="Copy what you typed"):
        tab.click("report", dialog="from-before-a-restart", values={}, pressed="")


def test_enter_on_a_tab_saves_nothing_and_a_rule_survives_switching_tabs(tab):
    tab.click("lane", id=get_notebook(tab).lineup[0].id)
    tab.select_option("Rule")
    tab.fill("Model 2", "goo/ash")
    tab.select_option("Change model")
    tab.report({}, tab.find_field("Rule"))
    tab.select_option("Rule")
    tab.press("Use this rule")
    assert get_notebook(tab).lineup[0].rule.among == ("chat/oak", "goo/ash")


def test_saving_keeps_what_another_tab_changed_in_other_fields(tab, workspace):
    tab.click("context")
    workspace.notebooks.set_system(get_notebook(tab).id, "From elsewhere")
    tab.fill("History is full at", "70", enter=True)
    assert (get_notebook(tab).system, get_notebook(tab).context.full_at) == ("From elsewhere", 0.7)


def test_closing_saves_the_verdict_and_is_silent_after_a_restart(tab):
    tab.click("share")
    tab.click("close", dialog=tab.view.dialog.state.key, values={tab.find_field("Your verdict"): ["Oak"]})
    assert (tab.dialog, get_notebook(tab).verdict) == ("", "Oak")
    tab.click("close", dialog="from-before-a-restart", values={})


def test_a_broken_config_is_reported_only_while_it_is_broken(tab, workspace):
    file = workspace.connections.config_file.path
    valid_config = file.read_text()
    file.write_text("[oops")
    tab.click("add_models")
    assert "not valid TOML" in tab.dialog
    file.write_text(valid_config)
    tab.fill("Search models", "yew")
    assert ("not valid TOML" in tab.dialog, "ant/yew" in tab.dialog) == (False, True)


def test_an_entered_result_survives_toggling_decline(workspace, provider):
    provider.set_responses("oak", MockResponse(tool_calls=[("tide", {})]), MockResponse("Thanks"))
    turn = workspace.ask("Tide?", "chat/oak", tools=[{"name": "tide"}])
    tab = LiveTab(workspace, turn.notebook)
    tab.click("answer_tools", id=turn.replies[0].id)
    tab.fill("Result of tide", "High")
    tab.select_option("Decline")
    tab.select_option("Give a result")
    tab.press("Send")
    wait_until(lambda: not workspace.notebooks.get(turn.notebook).running_replies)
    assert get_sent_messages(provider.requests[1])[-1] == ("tool", "High")


def test_a_long_prompt_takes_the_focus_and_a_short_one_does_not(workspace):
    pages = [
        LiveTab(workspace, workspace.ask(text, "chat/oak").notebook).get_html("notebook")
        for text in ("Hi", "Hi\n" * 30)
    ]
    assert ['class="bb-typed" tabindex="0"' in page for page in pages] == [False, True]


def test_a_file_is_saved_once_for_each_press(tab):
    tab.click("share")
    tab.select_option("Preference pairs")
    assert "Vote first" in tab.dialog
    tab.press("Download")
    tab.select_option("Markdown")
    assert tab.downloads == []
    tab.press("Download")
    tab.select_option("One branch")
    assert len(tab.downloads) == 1


SAMPLE_INPUTS = ["", " ", "chat/oak", "oak", "0", "-1", "{}", '{"name": "t"}', "[", "'", "a,b", "é😀\0", "x" * 300]


def generate_field_value(rng, field):
    """Return values that a browser could send for `field`."""
    if indexes := re.findall(r'(?:<option|type="radio" name="[^"]*") value="(\d+)"', field):
        return [rng.choice(indexes)]
    if 'type="number"' in field:
        return [rng.choice(["", "0", "1", "0.5", "-3", "1e30", "150"])]
    return (
        rng.choice([[], ["0"]])
        if 'type="checkbox"' in field
        else []
        if '"file"' in field
        else [rng.choice(SAMPLE_INPUTS)]
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_input_succeeds_or_shows_an_error_message(tab, workspace, seed):
    rng = random.Random(seed)
    for name in rng.sample(list(DIALOGS_BY_NAME), len(DIALOGS_BY_NAME)):
        tree = workspace.notebooks.get(get_notebook(tab).id)
        target_ids = {"edit": list(tree.cells), "lane": [lane.id for lane in tree.notebook.lineup] or [""]}
        tab.click(name, id=rng.choice(target_ids.get(name, list(tree.replies))))
        for _ in range(6):
            fields = [key for key in tab.regions if key.startswith("field:")]
            values = {key: generate_field_value(rng, tab.get_html(key)) for key in fields if rng.random() < 0.3}
            buttons = re.findall(r'data-press="([^"]*)">(?!List tools)', tab.dialog)
            if tab.dialog:
                tab.report(values, rng.choice(["", *buttons, *fields[:1]]))
        assert 'class="bb-close"' in tab.dialog or tab.view.dialog is None


def test_a_hand_off_keeps_its_request_when_the_task_is_toggled(tab, workspace, provider):
    tab.click("hand_off", id=next(iter(workspace.notebooks.get(get_notebook(tab).id).replies)))
    tab.fill("Request to review", "Is that right?")
    tab.select_option("Compress")
    tab.select_option("Review")
    tab.press("chat/yew")
    wait_until(lambda: len(provider.requests) == 3)
    assert "Is that right?" in str(provider.requests[-1].body)


def test_a_threads_cost_includes_its_summaries(workspace):
    notebook_id = workspace.ask("x " * 600, ["chat/oak", "ant/elm"], full_at=400).notebook
    for _ in range(2):
        workspace.ask("y " * 600, notebook=notebook_id)
    tab = LiveTab(workspace, notebook_id)
    tab.click("compare")
    tab.select_option("Two threads")
    calls = tab.tree.replies.values()
    lane_costs = [sum(call.cost.usd for call in calls if call.lane == lane.id) for lane in get_notebook(tab).lineup]
    assert "summary" in {call.purpose for call in calls}
    assert re.findall(r"3 turns · ([^<]*)", tab.dialog) == list(map(format_usd, lane_costs))


def test_saving_a_lane_leaves_a_backslash_in_its_stop_sequence(workspace):
    tab = LiveTab(
        workspace, workspace.ask("Hi", Lane(model="chat/oak", settings=Settings(stop=(r"a\nb", "\n")))).notebook
    )
    tab.click("lane", id=get_notebook(tab).lineup[0].id)
    tab.fill("Temperature", "0.3", enter=True)
    assert get_notebook(tab).lineup[0].settings == Settings(stop=(r"a\nb", "\n"), temperature=0.3)
