"""Tools, fallbacks, checks and hand-offs from the command line."""

import json

from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages


def test_a_tool_call_is_answered_on_another_provider(cli, provider, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([{"type": "function", "function": {"name": "tide"}}]))
    provider.set_responses("oak", MockResponse(tool_calls=[("tide", {"at": "North Pier"})]))
    [tool_caller] = cli.run_json("ask", "Tide?", "-m", "goo/oak", "--tools", tmp_path / "tools.json")["replies"]
    [call] = tool_caller["tool_calls"]
    assert (call["name"], call["arguments"]) == ("tide", {"at": "North Pier"})
    [reply] = cli.run_json("ask", "-m", "chat/elm", "--from", tool_caller["id"], "--tool-result", f"{call['id']}=a=b")[
        "replies"
    ]
    assert get_sent_messages(provider.requests[-1])[-1] == ("tool", "a=b")
    assert cli.run_json("inspect", reply["id"])["request"]["body"] == provider.requests[-1].body


def test_ask_gives_a_lanes_last_attempt_and_show_gives_all(cli, provider):
    provider.set_responses("oak", MockResponse(status=402))
    turn = cli.run_json("ask", "Hi", "-m", "chat/oak", "--fallback", "ant/elm")
    assert [reply["model"] for reply in turn["replies"]] == ["ant/elm"]
    [cell] = cli.run_json("show", turn["notebook"])["cells"]
    assert [reply["status"] for reply in cell["replies"]] == ["failed", "complete"]
    cli.run("handoff", turn["replies"][0]["id"], "review", "-m", "chat/yew")
    assert get_sent_messages(provider.requests[-1])[-1][1].startswith("Review")


def test_settings_reach_the_providers_own_fields(cli, provider, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "object"}', "utf-8-sig")
    cli.run("ask", "Hi", "-m", "oll/oak", "--stop", "END", "--seed", 7, "--schema", tmp_path / "schema.json")
    body = provider.requests[0].body
    assert (body["options"]["stop"], body["options"]["seed"], body["format"]) == (["END"], 7, {"type": "object"})


def test_a_dry_run_checks_each_lane_and_stores_nothing(cli, provider):
    arguments = ("ask", "Hi", "-m", "ant/oak", "-m", "chat/unheard-of", "--seed", 1, "--dry-run")
    known, unknown = cli.run_json(*arguments)["lanes"]
    assert (known["known"], known["protocol"], known["has_key"], unknown["known"]) == (True, "anthropic", True, False)
    assert 0 < known["estimated_input_tokens"] < known["context_window"]
    assert "seed" in known["adaptations"][0]
    assert "TEST_KEY" in cli.run(*arguments, env={"TEST_KEY": ""}, status=1)[0]
    assert (provider.requests, cli.run_json("list")) == ([], [])
