from decimal import Decimal

from branchbook.core.cost import Cost
from branchbook.core.messages import Text
from branchbook.core.usage import Usage
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import write_config

USAGE = Usage(input_tokens=1000, output_tokens=100)


def test_only_replies_without_a_price_get_one(workspace, home, provider):
    provider.set_responses("fir", MockResponse("Fir", usage=USAGE))
    turn = workspace.ask("Hi", ["chat/fir", "chat/oak"])
    unpriced, priced = turn.replies
    assert workspace.costs.price_unpriced().wait().left == {"chat/fir": (1, "It has no known price. Set one.")}

    write_config(home, provider, bottom="[connections.chat.models.fir]\nprices = { input = 3, output = 30 }")
    config = home / "config.toml"
    config.write_text(config.read_text().replace("input = 2,", "input = 200,"))
    assert workspace.costs.get_report().breakdown.total.unknown == 1
    assert str(workspace.costs.price_unpriced().wait()) == "Priced 1 reply at $0.0060 in all."
    replies = workspace.notebooks.get(turn.notebook).replies
    assert replies[priced.id] == priced
    assert replies[unpriced.id].copy_with(cost=Cost()) == unpriced
    assert workspace.costs.get_monthly_spend().counted_usd == priced.cost.usd + Decimal("0.006")
    assert str(workspace.costs.price_unpriced().wait()) == "No reply lacks a price."


def test_calls_that_cannot_be_priced_are_reported_with_a_reason(workspace, record_calls):
    stopped = {"status": "stopped", "usage": USAGE.copy_with(output_tokens=1), "parts": (Text(text="x" * 370),)}
    tree = record_calls({}, {"usage": USAGE, "imported": True}, {"usage": USAGE, "model": "gone/oak"}, stopped)
    result = workspace.costs.price_unpriced().wait()
    assert [reason[:22] for _, reason in result.left.values()] == ["The provider gave no t", "Its connection is gone"]
    costs = [
        (reply.cost.source, reply.cost.usd) for reply in workspace.notebooks.get(tree.notebook.id).replies.values()
    ]
    assert costs == [("unknown", None)] * 3 + [("estimated", Decimal("0.003"))]


def test_filters_select_the_calls_to_price(workspace, record_calls):
    record_calls(*[{"usage": USAGE}] * 600, {"usage": USAGE, "model": "chat/elm"})
    assert workspace.costs.price_unpriced(models="chat/oak").wait().cost_usd == Decimal("1.8")
    total = workspace.costs.get_report().breakdown.total
    assert (total.calls, total.unknown) == (601, 1)


def test_a_removed_connections_model_is_not_priced_through_another(workspace, home, provider, record_calls):
    write_config(home, provider, bottom='[connections.oll.models."openai/fir"]')
    record_calls({"usage": USAGE, "model": "openai/fir"})
    assert workspace.costs.price_unpriced().wait().priced == 0
    [projected] = workspace.costs.get_report().project_costs(requests=10)
    assert (projected.monthly_usd, projected.note) == (None, "Its connection is gone.")
