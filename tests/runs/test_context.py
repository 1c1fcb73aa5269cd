"""Histories that do not fit, and images for models that cannot see them."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from branchbook import InputError
from branchbook.providers.history.truncation import find_drop_point
from branchbook.runs.attachments import LoadedAttachment, read_attachment
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until

FILLER = " and so on" * 37  # About 100 tokens.
OVERFLOW_RESPONSE = MockResponse(status=400, error="This model's maximum context length is 8192 tokens")


def is_summary(request):
    return "Write only the summary" in str(request.body)


def answer_or_summarise(request):
    return MockResponse("LOCKER 318" if is_summary(request) else "Noted")


def run_conversation(workspace, turn_count, models="chat/oak", **options):
    turn = workspace.ask("Turn 0" + FILLER, models, **options)
    for number in range(1, turn_count):
        turn = workspace.ask(f"Turn {number}{FILLER}", notebook=turn.notebook)
    return turn


def test_old_turns_are_summarised_once_and_the_summary_is_used_again(workspace, provider):
    provider.set_responses("oak", answer_or_summarise)
    turn = run_conversation(workspace, 10, full_at=800)
    [summary] = filter(is_summary, provider.requests)
    assert "Turn 0" in get_sent_messages(summary)[0][1]
    for request in provider.requests[-3:]:
        assert "LOCKER 318" in get_sent_messages(request)[0][1]
        assert "Turn 0" not in str(request.body)
    assert "summary by chat/oak" in turn.replies[0].adaptations[0]
    calls = workspace.frame(turn.notebook)
    assert calls[calls.purpose == "summary"].cost_usd.item() > 0

    workspace.ask("All of it?", "chat/elm", from_reply=turn.replies[0].id, full_at=0.85)
    assert "Turn 0" in get_sent_messages(provider.requests[-1])[0][1]


def test_lanes_on_one_thread_share_a_summary_by_the_chosen_model(workspace, provider):
    provider.set_responses("ash", MockResponse("SHORT", delay=0.1))
    [last] = run_conversation(workspace, 6).replies
    turn = workspace.ask("So?", ["chat/oak", "ant/elm"], from_reply=last.id, full_at=500, summariser="oll/ash")
    assert [request.model for request in provider.requests if is_summary(request)] == ["ash"]
    assert [reply.status for reply in turn.replies] == ["complete"] * 2


def test_a_history_far_past_the_window_is_summarised_in_rounds(workspace, provider, home):
    provider.set_responses("oak", answer_or_summarise)
    notebook = run_conversation(workspace, 12).notebook
    config = home / "config.toml"
    config.write_text(config.read_text().replace("100000", "600"))
    assert workspace.ask("So?", notebook=notebook).replies[0].status == "complete"
    rounds = [get_sent_messages(request)[0][1] for request in provider.requests if is_summary(request)]
    assert len(rounds) > 2
    assert all("LOCKER 318" in text for text in rounds[1:])
    all_text = "".join(rounds) + str(provider.requests[-1].body)
    assert [all_text.count(f"Turn {number} ") for number in range(12)] == [1] * 12


def test_truncation_never_separates_a_call_from_its_result(workspace, provider):
    provider.set_responses(
        "oak",
        lambda request: (
            MockResponse("Done")
            if get_sent_messages(request)[-1][0] == "tool"
            else MockResponse(tool_calls=[("look", {})])
        ),
    )
    run_conversation(
        workspace, 6, tools=[{"name": "look", "result": FILLER}], tool_mode="auto", when_full="drop", full_at=650
    )
    for request in provider.requests:
        roles = "".join(role[0] for role, _ in get_sent_messages(request))
        assert roles.replace("uata", "") in ("u", "uat")
    assert "Turn 0" not in str(provider.requests[-1].body)


def test_the_stop_policy_sends_nothing(workspace, provider):
    [reply] = run_conversation(workspace, 3, when_full="stop", full_at=300).replies
    assert (reply.error.kind, reply.cost.source, len(provider.requests)) == ("overflow", "unbilled", 2)


def test_an_overflow_compacts_and_retries_once(workspace, provider):
    notebook = run_conversation(workspace, 6).notebook
    provider.set_responses(
        "oak", lambda request: answer_or_summarise(request) if is_summary(request) else OVERFLOW_RESPONSE
    )
    provider.requests.clear()
    [reply] = workspace.ask("So?", notebook=notebook).replies
    untruncated, compacted = (request for request in provider.requests if not is_summary(request))
    assert len(str(compacted.body)) < 0.6 * len(str(untruncated.body))
    assert (reply.error.kind, len(reply.attempts)) == ("overflow", 1)


def test_an_overflow_with_nothing_to_truncate_is_not_sent_again(workspace, provider):
    provider.set_responses("oak", OVERFLOW_RESPONSE)
    [reply] = workspace.ask(FILLER, "chat/oak").replies
    assert (reply.error.kind, len(provider.requests)) == ("overflow", 1)


def test_a_failed_summary_fails_the_reply_and_drops_nothing(workspace, provider):
    provider.set_responses("ash", MockResponse(status=402))
    [reply] = run_conversation(workspace, 3, full_at=300, summariser="chat/ash").replies
    assert (reply.error.kind, provider.requests[-1].model) == ("billing", "ash")
    assert "summary by chat/ash failed" in reply.error.message


def test_stopping_a_lane_stops_its_summary(workspace, provider):
    provider.set_responses("ash", MockResponse("Half", ending="hang"))
    notebook = run_conversation(workspace, 2, full_at=300, summariser="chat/ash").notebook
    turn = workspace.ask(FILLER, notebook=notebook, wait=False)
    wait_until(lambda: provider.requests[-1].first_token_at and is_summary(provider.requests[-1]))
    turn.stop()
    turn.wait()
    assert [call.status for call in workspace.notebooks.get(notebook).get_calls(turn.cell)] == ["stopped", "stopped"]


def test_an_image_is_described_once_for_every_model_that_cannot_see_it(workspace, provider):
    provider.set_responses("oak", MockResponse("A green square"))
    Image.new("RGB", (4, 4), "green").save(png := io.BytesIO(), "PNG")
    image = read_attachment("dot.png", png.getvalue())
    turn = workspace.ask("What colour?", ["chat/elm", "ant/yew"], attach=[image], describer="chat/oak")
    workspace.ask("Sure?", notebook=turn.notebook)
    assert [request.model for request in provider.requests].count("oak") == 1
    assert all("A green square" in str(request.body) for request in provider.requests[1:])
    assert workspace.notebooks.get(turn.notebook).get_cell(turn.cell).attachments == [image.part]


def test_a_dry_run_reports_the_summary_and_send_nothing(workspace, provider):
    notebook = run_conversation(workspace, 4).notebook
    before = workspace.notebooks.get(notebook)
    valid_check, unknown_check = workspace.check("So?", ["chat/oak", "nowhere/x"], notebook=notebook, full_at=300)
    assert "Will first summarise" in valid_check.adaptations[0]
    assert (valid_check.has_key, valid_check.problem, unknown_check.model) == (True, None, None)
    assert (len(provider.requests), workspace.notebooks.get(notebook)) == (4, before)


@given(st.lists(st.integers(1, 500), min_size=1, max_size=30), st.integers(0, 3000))
def test_dropping_keeps_as_much_as_fits_and_always_the_last(sizes, token_budget):
    index = find_drop_point(sizes, token_budget).dropped_count
    assert sum(sizes[index:]) <= token_budget or index == len(sizes) - 1
    assert index == 0 or sum(sizes[index - 1 :]) > token_budget


def test_a_percentage_is_not_taken_for_tokens(workspace, provider):
    with pytest.raises(InputError, match=r"give 0\.85"):
        workspace.ask("Hi", "chat/oak", full_at=85)
    assert not provider.requests


def test_a_turn_whose_file_is_missing_can_be_summarised(workspace, provider):
    provider.set_responses("oak", answer_or_summarise)
    missing_attachment = LoadedAttachment(read_attachment("notes.txt", b"Lost").part, blobs={})
    [reply] = run_conversation(workspace, 4, attach=[missing_attachment], full_at=300).replies
    assert reply.status == "complete"
    assert "[File not readable: notes.txt]" in get_sent_messages(next(filter(is_summary, provider.requests)))[0][1]


def test_no_description_is_requested_for_an_image_that_is_missing(workspace, provider):
    Image.new("RGB", (4, 4), "green").save(png := io.BytesIO(), "PNG")
    missing_attachment = LoadedAttachment(read_attachment("dot.png", png.getvalue()).part, blobs={})
    workspace.ask("What colour?", "chat/elm", attach=[missing_attachment], describer="chat/oak")
    assert [request.model for request in provider.requests] == ["elm"]


def test_a_prompt_is_not_omitted_after_a_summary_that_was_rejected(workspace, provider):
    provider.set_responses("ash", MockResponse(status=400), MockResponse("SHORT"))
    notebook = workspace.ask(FILLER * 5, "chat/oak", full_at=400, summariser="chat/ash").notebook
    assert workspace.ask("My locker is 318", notebook=notebook).replies[0].status == "failed"
    workspace.ask("Which locker?", notebook=notebook)
    assert "318" in get_sent_messages(provider.requests[-1])[-1][1]


def test_a_summary_is_written_from_the_descriptions_of_old_images(workspace, provider):
    provider.set_responses("oak", MockResponse("A green square"))
    Image.new("RGB", (4, 4), "green").save(png := io.BytesIO(), "PNG")
    image = read_attachment("dot.png", png.getvalue())
    turn = workspace.ask(FILLER * 5, "chat/elm", attach=[image], describer="chat/oak", full_at=400)
    workspace.ask("What colour was it?", notebook=turn.notebook)
    [summary] = filter(is_summary, provider.requests)
    assert "[Description of the image dot.png]\nA green square" in get_sent_messages(summary)[0][1]
