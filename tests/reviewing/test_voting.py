import pytest

from branchbook import Reply
from branchbook_app.cli import interactive_vote
from tests.support.factories.reviews import build_outcome, create_judge, create_prompt_set

ROW = {
    "chat/oak": build_outcome("Right", 0.01),
    "chat/elm": build_outcome("Wrong"),
    "chat/yew": build_outcome("Also wrong"),
}


def add_attempt(workspace, reply, **fields):
    location = reply.model_dump(include={"notebook", "cell", "lane", "model"})
    workspace._store.add_replies(reply.notebook, [Reply(**location, **build_outcome(**fields))])


def test_the_queue_holds_cells_with_two_finished_replies_that_lack_my_vote(workspace):
    single_reply_row = {"chat/oak": build_outcome(), "chat/elm": build_outcome(error="timeout")}
    scope = create_prompt_set(workspace, [ROW, single_reply_row, ROW, ROW], best=lambda n: [] if n == 2 else None)
    tree = workspace.notebooks.get(scope.notebook)
    cells = list(tree.cells)
    add_attempt(workspace, tree.get_answers(cells[1])[0])
    add_attempt(workspace, tree.get_answers(cells[3])[0], status="running")
    assert [cell_ref.cell for cell_ref in workspace.reviews.list_unvoted_cells()] == [cells[0]]
    add_attempt(workspace, tree.get_answers(cells[2])[0])
    assert [cell_ref.cell for cell_ref in workspace.reviews.list_unvoted_cells(scope)] == [cells[0], cells[2]]


def test_a_voting_session_votes_skips_and_undoes(workspace):
    scope = create_prompt_set(workspace, [ROW] * 2)
    session = workspace.reviews.start_voting_session(scope)
    first = session.get_next_candidates()

    def get_vote():
        return workspace.notebooks.get(scope.notebook).get_user_vote(first.cell.id)

    session.vote(first, [0, 2])
    session.vote(first, [1])
    assert (get_vote().best, get_vote().blind) == ((first.replies[0].id, first.replies[2].id), True)
    session.skip(session.get_next_candidates())
    assert session.get_next_candidates() is None
    session.undo()
    session.undo()
    assert (get_vote(), session.get_next_candidates().cell, session.remaining_count) == (None, first.cell, 2)
    session.vote(first, [])
    assert (get_vote().best, get_vote().blind) == ((), False)


def test_terminal_voting_hides_model_names_until_the_vote(workspace, monkeypatch, capsys):
    scope = create_prompt_set(workspace, [ROW] * 3)
    inputs = iter(["7", "1, 3", "B", "q"])
    monkeypatch.setattr("click.prompt", lambda _: print("ASKED") or next(inputs))
    interactive_vote.run_voting_session(workspace.reviews.start_voting_session(scope))
    assert [len(vote.best) for vote in workspace.notebooks.get(scope.notebook).votes.values()] == [2, 0]
    before, _, after = capsys.readouterr().out.partition("ASKED")
    assert "Right" in before and "chat/" not in before and "was chat/oak" in after


def test_the_commands_go_from_votes_to_a_decision(workspace, cli, provider):
    provider.set_responses("ash", create_judge(lambda _, text: 9 if text == "Right" else 4))
    notebook = create_prompt_set(workspace, [ROW] * 2, expected="Right").notebook
    unvoted = cli.run_json("vote", notebook)
    assert len(unvoted) == 2 and "chat/" not in str(unvoted)
    correct_id = next(reply["id"] for reply in unvoted[0]["replies"] if reply["text"] == "Right")
    assert cli.run_json("vote", "--best", correct_id)["vote"]["best"] == [correct_id]
    report = cli.run_json("judge", notebook, "-m", "chat/ash")
    assert (report["judged"], report["calls"], report["agreement"]["same"]) == (2, 4, 1)
    assert [model["pass_rate"]["value"] for model in cli.run_json("check", notebook, "--exact")["models"]] == [1, 0, 0]
    [group] = cli.run_json("rank", "--judge", "ash")["groups"]
    assert (group["leader"], group["models"][0]["name"]) == (None, "chat/oak")
    decision = cli.run_json("decide", notebook, "--by", "checks", "--quality", "80%")
    assert (decision["choice"], decision["sure"]) == ("chat/oak", False)
    assert decision["models"][-1]["usd"]["value"] == pytest.approx(0.01)


def test_a_voting_session_preserves_another_tabs_changes(workspace):
    scope = create_prompt_set(workspace, [ROW])
    session = workspace.reviews.start_voting_session(scope)
    session.vote(candidates := session.get_next_candidates(), [0])
    cell_ref = scope.notebook, candidates.cell.id
    workspace.opinions.delete_vote(*cell_ref)
    session.vote(session.get_next_candidates(), [1])
    assert session.get_next_candidates() is None
    other_vote = workspace.opinions.vote(*cell_ref, [])
    session.undo()
    assert workspace.notebooks.get(scope.notebook).get_user_vote(candidates.cell.id) == other_vote


def test_revealed_metrics_include_tool_steps(workspace, monkeypatch, capsys):
    step = next(iter(workspace.notebooks.get(create_prompt_set(workspace, [ROW]).notebook).replies.values()))
    add_attempt(workspace, step, usd=0.03, ms=700, follows=step.id)
    monkeypatch.setattr("click.prompt", lambda _: "t")
    interactive_vote.run_voting_session(workspace.reviews.start_voting_session())
    assert "chat/oak: $0.040 · 1.7 s" in capsys.readouterr().out
