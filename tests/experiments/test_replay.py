from decimal import Decimal

import pytest

from branchbook import InputError
from branchbook.core.messages import Text, ToolCall, ToolResult
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.reply import Reply
from branchbook.core.usage import Usage
from branchbook.experiments import formatting
from branchbook.render.charts.experiment_charts import _compute_cumulative_cost, build_cumulative_cost_chart
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages


def create_conversation(workspace, *prompts, models="chat/oak"):
    notebook = None
    for prompt in prompts:
        notebook = workspace.ask(prompt, models, notebook=notebook).notebook
    return notebook


def get_longest_history(provider, model):
    return max(
        ([text for _, text in get_sent_messages(request)] for request in provider.requests if request.model == model),
        key=len,
    )


def save_imported_notebook(workspace):
    """Save three turns by an unconnected model: one with a tool step, one with no reply, and one with text only."""
    notebook, cells = Notebook(title="Old"), []
    for text in ("Weather?", "Hello?", "Thanks"):
        parent = cells[-1].id if cells else None
        cells.append(Cell(notebook=notebook.id, parent=parent, parts=(Text(text=text),), imported=True))
    common = {"notebook": notebook.id, "lane": "old", "model": "gone/ancient", "status": "complete", "imported": True}
    call = Reply(cell=cells[0].id, parts=(ToolCall(id="c1", name="weather", arguments={}),), **common)
    result = ToolResult(call_id="c1", name="weather", text="21 C")
    answer = Reply(cell=cells[0].id, follows=call.id, tool_results=(result,), parts=(Text(text="Warm"),), **common)
    last = Reply(cell=cells[2].id, follows=answer.id, parts=(Text(text="Welcome"),), **common)
    workspace._store.save_notebook(notebook.copy_with(tip=cells[-1].id), cells, [call, answer, last])
    return notebook.id


@pytest.mark.parametrize(("history", "author"), [("own", "elm"), ("original", "oak")])
def test_each_turn_sees_the_chosen_history(workspace, provider, echo, history, author):
    notebook = create_conversation(workspace, "One", "Two")
    workspace.notebooks.add_note(notebook, "Aside")
    workspace.ask("Three", notebook=notebook)
    before = workspace.notebooks.get(notebook)
    results = workspace.experiments.replay(notebook, "chat/elm", history=history).run()
    assert get_longest_history(provider, "elm") == ["One", f"{author}: One", "Two", f"{author}: Two", "Three"]
    assert (results.tree.cells, results.tree.notebook.lineup) == (before.cells, before.notebook.lineup)
    assert [column.lane.model for column in results.tree.get_columns(before.active_branch[0].id)] == [
        "chat/oak",
        "chat/elm",
    ]


def test_replay_cost_is_compared_with_the_selected_original(workspace, provider):
    for model, tokens in (("oak", 400), ("yew", 200), ("elm", 100)):
        provider.set_responses(model, MockResponse("Hi", usage=Usage(input_tokens=5, output_tokens=tokens - 1)))
    notebook = create_conversation(workspace, "One", "Two", models=["chat/oak", "chat/yew"])
    results = workspace.experiments.replay(notebook, "chat/elm").run()
    assert (results.original.cost.usd, results.compute_cost_ratio(results.lanes[0])) == (
        Decimal("0.008"),
        Decimal("0.25"),
    )
    assert [line["y"] for line in build_cumulative_cost_chart(results, {}, dark=True)["data"]] == [
        [0.004, 0.008],
        [0.001, 0.002],
    ]
    first, second = results.experiment.cells
    assert _compute_cumulative_cost(results.original, [first, "unanswered", second]) == [0.004]
    yew = results.tree.get_candidates(results.experiment.cells[0])[1]
    truncated_results = workspace.experiments.replay(notebook, "chat/elm", through=yew.id).run()
    assert (truncated_results.progress.total, formatting.build_totals_table(truncated_results).rows[1][-1]) == (
        1,
        "0.5×",
    )


def test_a_quote_includes_pending_answers_in_the_history(workspace):
    notebook = create_conversation(workspace, "One", "Two", "Three")
    [own_history], [original] = (
        workspace.experiments.replay(notebook, "chat/elm", history=history).quote.lanes
        for history in ("own", "original")
    )
    # Three answers of 2,000 tokens at $10 a million, and for its own history three more read at $2.
    assert (float(own_history.quote.high), float(original.quote.high)) == pytest.approx((0.072, 0.06), abs=0.0003)


def test_an_imported_thread_with_tools_and_a_gap(workspace, provider, echo):
    notebook = save_imported_notebook(workspace)
    results = workspace.experiments.replay(notebook, "chat/elm").run()
    assert get_longest_history(provider, "elm") == ["Weather?", "elm: Weather?", "Hello?", "elm: Hello?", "Thanks"]
    original, elm = formatting.build_totals_table(results).rows
    assert (original[:2], original[-2][:7], elm[-1]) == (["Original: gone/ancient", "2 of 3"], "unknown", "–")

    second_results = workspace.experiments.replay(notebook, "chat/yew", history="original").run()
    assert (second_results.progress.done, second_results.experiment.originals) == (3, results.experiment.originals)
    history_text = " ".join(filter(None, get_longest_history(provider, "yew")))
    assert "21 C" in history_text and "Warm" in history_text and "elm" not in history_text


def test_a_failed_turn_blocks_its_lane_until_it_is_retried(workspace, provider):
    notebook = create_conversation(workspace, "One", "Two", "Three")
    provider.set_responses(
        "elm", MockResponse("A"), MockResponse("Half", ending="cut"), MockResponse("B"), MockResponse("C")
    )
    results = workspace.experiments.replay(notebook, ["chat/elm", "chat/yew"]).run()
    assert formatting.format_progress(results.progress) == "4 of 6 answered, 1 failed, 1 held up"
    assert results.compute_cost_ratio(results.lanes[0]) is None
    assert workspace.experiments.resume(notebook, again=True).run().progress.done == 6
    assert get_longest_history(provider, "elm") == ["One", "A", "Two", "B", "Three"]


def test_a_batch_is_replayed_row_by_row(workspace, provider):
    notebook = (
        workspace.experiments.batch([{"prompt": "A"}, {"prompt": "B", "system": "Own"}], "chat/oak").run().notebook
    )
    results = workspace.experiments.replay(notebook, "chat/elm").run()
    assert (get_longest_history(provider, "elm"), len(results.original)) == (["Own", "B"], 2)


def test_a_notebook_without_prompts_is_refused(workspace):
    with pytest.raises(InputError, match="no prompt to replay"):
        workspace.experiments.replay(workspace.notebooks.ensure_stored(Notebook()), "chat/oak")
