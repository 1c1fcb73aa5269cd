"""Hand-offs, and inspecting the request that a model received."""

import io

import duckdb
import pytest
from PIL import Image

from branchbook import InputError, Workspace
from branchbook.runs.attachments import read_attachment
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import CONNECTIONS, KEY, get_sent_messages


def get_sent_texts(provider, model):
    return [
        text for _, text in get_sent_messages([request for request in provider.requests if request.model == model][-1])
    ]


def test_a_review_extends_only_the_thread_that_was_handed_off(workspace, provider):
    first = workspace.ask("Draft", ["chat/oak", "chat/elm"])
    workspace.hand_off(first.replies[0].id, "review", "chat/yew", "Find faults")
    assert get_sent_texts(provider, "yew") == ["Draft", "Hello from oak", "Find faults"]
    workspace.ask("Revise", notebook=first.notebook)
    assert get_sent_texts(provider, "oak") == ["Draft", "Hello from oak", "Find faults", "Hello from yew", "Revise"]
    assert get_sent_texts(provider, "elm") == ["Draft", "Hello from elm", "Revise"]


def test_a_failed_hand_off_leaves_history_and_lineup_as_they_were(workspace, provider):
    provider.set_responses("yew", MockResponse(status=402))
    first = workspace.ask("Draft", "chat/oak")
    with pytest.raises(InputError):
        workspace.hand_off(first.replies[0].id, "review", "nowhere/x")
    assert workspace.hand_off(first.replies[0].id, "compress", "chat/yew").replies[0].status == "failed"
    workspace.ask("Revise", notebook=first.notebook)
    assert get_sent_texts(provider, "oak") == ["Draft", "Hello from oak", "Revise"]


def test_a_merge_quotes_every_answer_without_naming_models(workspace, provider):
    provider.set_responses("oak", MockResponse("Early"), MockResponse("Red"))
    provider.set_responses("elm", MockResponse("Early"), MockResponse("Blue"))
    notebook = workspace.ask("Start", ["chat/oak", "chat/elm"]).notebook
    merged = workspace.hand_off(workspace.ask("Colour?", notebook=notebook).replies[1].id, "merge", "chat/yew")
    *history, request = get_sent_texts(provider, "yew")
    assert history == ["Start", "Early"]
    assert request.endswith("Question:\nColour?\n\nAnswer A:\nRed\n\nAnswer B:\nBlue")
    with pytest.raises(InputError, match="two complete"):
        workspace.hand_off(merged.replies[0].id, "merge", "chat/oak")


def test_a_merge_is_given_the_files_of_the_question(workspace, provider):
    turn = workspace.ask("Who won?", ["chat/oak", "chat/elm"], attach=[read_attachment("scores.txt", b"Ada 3, Bo 1")])
    workspace.hand_off(turn.replies[0].id, "merge", "chat/yew")
    assert "Ada 3, Bo 1" in get_sent_texts(provider, "yew")[-1]


def test_a_merge_leaves_out_a_reply_that_waits_for_a_tool(workspace, provider):
    provider.set_responses("oak", MockResponse("Let me look", tool_calls=[("look", {})]))
    turn = workspace.ask("Colour?", ["chat/oak", "chat/elm", "chat/ash"], tools=[{"name": "look"}])
    workspace.hand_off(turn.replies[0].id, "merge", "chat/yew")
    assert get_sent_texts(provider, "yew")[-1].endswith("Answer A:\nHello from elm\n\nAnswer B:\nHello from ash")


@pytest.mark.parametrize("connection", CONNECTIONS)
def test_inspect_shows_the_request_as_it_arrived(workspace, provider, connection):
    notebook = workspace.ask("One", f"{connection}/oak", system="Long " * 100, tools=[{"name": "look"}]).notebook
    [reply] = workspace.ask("Two \u2028 é", notebook=notebook).replies
    details = workspace.inspect(reply.id)
    assert details["request"]["body"] == provider.requests[-1].body
    assert details["raw_usage"]
    assert KEY not in str(details)


def test_recorded_requests_grow_linearly_with_the_conversation(home):
    Image.effect_noise((200, 200), 80).save(png := io.BytesIO(), "PNG")

    def measure_stored_size(turns, notebook):
        with Workspace(home) as workspace:
            for number in turns:
                attach = [read_attachment("noise.png", png.getvalue())] * (number == 0)
                notebook = workspace.ask(f"{number} " * 100, "ant/oak", notebook=notebook, attach=attach).notebook
        with duckdb.connect(home / "branchbook.duckdb") as db:
            return db.execute("SELECT sum(length(body)) FROM request_pieces").fetchone()[0], notebook

    first, notebook = measure_stored_size(range(15), None)
    assert first < len(png.getvalue())
    assert measure_stored_size(range(15, 30), notebook)[0] < 2.3 * first
