import pytest

from branchbook.core.usage import Usage


def test_costs_prices_reports_and_projects(cli, record_calls):
    record_calls({"usage": Usage(input_tokens=1000, output_tokens=100)}, {"model": "gone/fir"})
    assert "Spent: unknown for 2 calls (2 unpriced)" in cli.run("costs")[0]
    assert cli.run_json("costs", "--price-unpriced")["priced"] == 1
    report = cli.run_json("costs", "--since", "2020-01-01")
    assert [(row["model"], row["cost_usd"]) for row in report["by_model"]] == [("chat/oak", 0.003), ("gone/fir", None)]
    [month] = cli.run_json("costs", "--requests", 1000, "--cache-hit", "100%")["projection"]
    assert month["monthly_usd"] == pytest.approx(1.2)
    assert "requests or conversations" in cli.run("costs", "--cache-hit", "0", status=2)[1]
