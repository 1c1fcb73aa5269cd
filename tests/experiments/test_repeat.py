import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchbook import InputError
from branchbook.core.usage import Usage
from branchbook.experiments import formatting
from branchbook.experiments.results import SummaryStatistics
from branchbook.render.charts.experiment_charts import build_distribution_chart
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages


@given(st.lists(st.none() | st.floats(0, 1e6), max_size=60) | st.lists(st.floats(0, 1e6), min_size=20, max_size=40))
def test_summary_statistics_match_numpy(values):
    known_values, spread = [value for value in values if value is not None], SummaryStatistics.from_values(values)
    assert spread.count == len(known_values)
    assert spread.median == (pytest.approx(np.median(known_values)) if known_values else None)
    assert spread.p95 == (pytest.approx(np.percentile(known_values, 95)) if len(known_values) >= 20 else None)
    assert spread.stdev == (pytest.approx(np.std(known_values, ddof=1), abs=1e-6) if len(known_values) > 1 else None)


def test_failed_repeats_are_counted_separately(workspace, provider):
    answers = [MockResponse("Hi", usage=Usage(input_tokens=5, output_tokens=tokens - 1)) for tokens in (100, 600, 200)]
    provider.set_responses("oak", answers[0], MockResponse("Half", ending="cut"), *answers[1:])
    results = workspace.experiments.repeat("Hi", ["chat/oak", "ant/elm"], 4).run()
    assert [reply.model for reply in results.replies] == ["chat/oak"] * 4 + ["ant/elm"] * 4
    [cell] = results.tree.cells
    assert [len(column.attempts) for column in results.tree.get_columns(cell)] == [4, 4]
    oak = formatting.serialize_results(results)["statistics"][0]
    assert (oak["complete"], oak["failures"], oak["spent"]["calls"]) == (3, {"cut_short": 1}, 4)
    assert [oak["cost_usd"][name] for name in ("median", "min", "max", "p95")] == [0.002, 0.001, 0.006, None]
    assert "Too few repeats for a p95" in formatting.list_notes(results)[0]
    dots, median, *_ = build_distribution_chart(results, "cost_usd", {}, dark=False)["data"]
    assert (dots["x"], median["x"]) == ([0.001, 0.002, 0.006], [0.002])


def test_repeats_are_sequential_for_each_model_and_local_server(workspace, concurrency_probe):
    workspace.experiments.repeat("Hi", ["chat/oak", "chat/oak"], 2, concurrency=8).run()
    assert concurrency_probe.peak_counts["oak"] == 1
    workspace.experiments.repeat("Hi", ["oll/oak", "oll/elm"], 2, concurrency=8).run()
    assert concurrency_probe.peak_counts["ollama"] == 1


def test_a_cell_is_repeated_with_its_history_and_each_experiment_counts_its_own(workspace, provider):
    turn = workspace.ask("One", ["chat/oak", "chat/elm"])
    reply = workspace.ask("Two", notebook=turn.notebook).replies[0]
    provider.requests.clear()
    first = workspace.experiments.repeat_reply(reply.id, 2).run()
    assert {(request.model, get_sent_messages(request)[1][1]) for request in provider.requests} == {
        ("oak", "Hello from oak"),
        ("elm", "Hello from elm"),
    }
    second = workspace.experiments.repeat_reply(reply.id, 1, ["chat/oak", "chat/yew"]).run()
    assert workspace.experiments.get_results(first.experiment.id).replies == first.replies
    assert [len(column.attempts) for column in second.tree.get_columns(reply.cell)] == [4, 3, 1]


def test_a_repeat_of_a_tool_result_asks_the_same_step(workspace, provider):
    provider.set_responses("oak", MockResponse(tool_calls=[("weather", {})]), MockResponse("Sunny"))
    [tool_call_reply] = workspace.ask("Weather?", "chat/oak", tools=[{"name": "weather"}]).replies
    tool_results = {tool_call_reply.tool_calls[0].id: "21 C"}
    results = workspace.experiments.repeat("", (), 2, from_reply=tool_call_reply.id, tool_results=tool_results).run()
    assert [get_sent_messages(request)[-1] for request in provider.requests[1:]] == [("tool", "21 C")] * 2
    assert results.lanes[0].answers.cost.calls == 2


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (0, {}, "from 1 to 1,000"),
        (2, {"concurrency": 0}, "from 1 to 64"),
        (2, {"fallbacks": ["chat/elm"]}, "no fallback"),
        (2, {"rule": "cheapest"}, "no rule"),
    ],
)
def test_bad_input_is_refused(workspace, times, options, message):
    with pytest.raises(InputError, match=message):
        workspace.experiments.repeat("Hi", "chat/oak", times, **options)


def test_a_reply_that_opened_an_imported_conversation_cannot_be_repeated(workspace, tmp_path):
    (tmp_path / "chat.json").write_text('[{"role": "assistant", "content": "How can I help?"}]')
    [imported] = workspace.imports.run(tmp_path / "chat.json").imported
    [reply] = workspace.notebooks.get(imported.notebook).replies
    with pytest.raises(InputError, match="no prompt"):
        workspace.experiments.repeat_reply(reply, 2, ["chat/oak"])


def test_a_prompt_whose_only_file_was_not_exported_can_be_repeated(workspace, tmp_path):
    image = {"type": "image_url", "image_url": {"url": "cat.png"}}
    messages = [{"role": "user", "content": [image]}, {"role": "assistant", "content": "A cat"}]
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    [imported] = workspace.imports.run(tmp_path / "chat.json").imported
    [reply] = workspace.notebooks.get(imported.notebook).replies
    assert workspace.experiments.repeat_reply(reply, 2, ["chat/oak"]).run().progress.done == 2
