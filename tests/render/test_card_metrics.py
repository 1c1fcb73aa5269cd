"""A card's metrics and steps, after a tool loop."""

import re
from decimal import Decimal

import pytest

from branchbook.core.call import Timing
from branchbook.core.cost import Cost
from branchbook.core.reply import Reply, ReplyProgress
from branchbook.core.usage import Usage
from branchbook.render.card_metrics import render_card_metrics
from branchbook.render.renderer import Renderer
from branchbook.render.tool_steps import render_earlier_steps
from tests.support.mock_provider import MockResponse


def build_step(source, usd=None, tokens=(100, 10), status="complete"):
    usage = tokens and Usage(input_tokens=tokens[0], output_tokens=tokens[1])
    cost = Cost(source=source, usd=usd and Decimal(usd))
    return Reply(notebook="n", cell="c", lane="l", model="a/b", status=status, usage=usage, cost=cost)


def get_tokens_and_cost(*arguments):
    return re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", render_card_metrics(*arguments))[2:]


def test_a_loop_shows_the_tokens_and_cost_of_every_step(workspace, provider):
    first = Usage(input_tokens=1000, cache_read_tokens=500, output_tokens=100)
    tool_call_answer = MockResponse(reasoning="I should look", tool_calls=[("look", {})], usage=first)
    provider.set_responses(
        "oak", tool_call_answer, MockResponse("Done", usage=Usage(input_tokens=2000, output_tokens=50))
    )
    turn = workspace.ask("Look", "chat/oak", tools=[{"name": "look", "result": "Fog"}], tool_mode="auto")
    tree = workspace.notebooks.get(turn.notebook)
    *earlier, reply = tree.get_steps(turn.replies[0])
    assert get_tokens_and_cost(reply, None, earlier) == [("tokens, 2 steps", "3,000 → 150"), ("computed", "$0.0066")]
    assert "Fresh input: 2,500\nCache read: 500" in render_card_metrics(reply, None, earlier)
    assert get_tokens_and_cost(reply, None) == [("tokens in → out", "2,000 → 50"), ("computed", "$0.0045")]
    assert "I should look" in render_earlier_steps(Renderer(tree, {}), reply)[0]


@pytest.mark.parametrize(
    ("last", "tokens", "cost"),
    [
        (build_step("unknown", tokens=None), "– → –", "≥$0.010"),
        (build_step("unbilled", tokens=None, status="failed"), "100 → 10", "$0.010"),
        (build_step("estimated", "0.02"), "200 → 20", "≈$0.030"),
        (build_step("free", "0"), "200 → 20", "$0.010"),
    ],
)
def test_total_inherits_the_uncertainty_of_its_steps(last, tokens, cost):
    assert [metric for _, metric in get_tokens_and_cost(last, None, [build_step("computed", "0.01")])] == [tokens, cost]


def test_running_step_includes_tokens_of_earlier_steps():
    running = build_step("unknown", tokens=None, status="running").copy_with(timing=Timing(ttft_ms=100))
    metrics = get_tokens_and_cost(
        running, ReplyProgress(elapsed_ms=900, output_tokens=5), [build_step("computed", "0.01")]
    )
    assert [metric for _, metric in metrics] == ["– → ≈15", "…"]
