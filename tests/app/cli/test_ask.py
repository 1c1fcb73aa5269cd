import json
import os
import pty
import signal

import pytest

from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until, write_config

FIELDS = {"id", "model", "status", "text", "reasoning", "tool_calls", "usage", "cost_usd", "ttft_ms", "total_ms"}


def test_ask_continue_list_and_show(cli, provider):
    provider.set_responses("oak", MockResponse("Slow oak", reasoning="Hmm", delay=0.1))
    first = cli.run_json("ask", "Pick a tree", "-m", "ant/oak", "-m", "chat/elm", "--max-tokens", 50)
    assert [(reply["model"], reply["text"]) for reply in first["replies"]] == [
        ("ant/oak", "Slow oak"),
        ("chat/elm", "Hello from elm"),
    ]
    assert first["replies"][0].keys() >= FIELDS | {"adaptations", "error"}
    cli.run_json("ask", "Why?", "-m", "chat/elm", "--from", first["replies"][0]["id"])
    assert get_sent_messages(provider.requests[-1]) == [
        ("user", "Pick a tree"),
        ("assistant", "Slow oak"),
        ("user", "Why?"),
    ]

    assert [(item["notebook"], item["title"]) for item in cli.run_json("list")] == [(first["notebook"], "Pick a tree")]
    root, child = cli.run_json("show", first["notebook"])["cells"]
    assert (root["parent"], root["replies"], child["parent"]) == (None, first["replies"], root["id"])
    assert "Spent in all: $0.0" in cli.run("show", first["notebook"])[0]


def test_piped_text_is_the_prompt_or_goes_before_it(cli, provider):
    cli.run("ask", "-m", "chat/oak", piped="Café?\r\n".encode("utf-16"))
    cli.run("ask", "Summarise", "-m", "chat/oak", piped=b"A long text\n")
    assert [get_sent_messages(request)[0][1] for request in provider.requests] == ["Café?", "A long text\n\nSummarise"]


def test_a_failed_lane_exits_1_and_control_characters_are_removed(cli, provider):
    provider.set_responses("oak", MockResponse("[red]plain[/red] \x1b]0;title\x07"))
    provider.set_responses("elm", MockResponse(status=402, error="Out of credit"))
    out, _ = cli.run("ask", "Hi", "-m", "chat/oak", "-m", "chat/elm", status=1)
    assert "[red]plain[/red]" in out
    assert "\x1b" not in out
    assert "Failed (billing)" in out
    assert "first token" in out


def test_a_terminal_shows_progress_and_ctrl_c_keeps_partial_output(cli, provider):
    provider.set_responses("oak", MockResponse("Half an answer", ending="hang"))
    master_fd, slave_fd = pty.openpty()
    with cli.start("ask", "Hi", "-m", "chat/oak", "--json", stderr=slave_fd, env={"TERM": "xterm"}) as command:
        wait_until(lambda: b"Half an answer" in os.read(master_fd, 65536))
        command.send_signal(signal.SIGINT)
        [reply] = json.loads(command.communicate()[0])["replies"]
    assert (command.returncode, reply["status"], reply["text"]) == (1, "stopped", "Half an answer")


def test_an_unreachable_server_gives_a_network_failure(cli, home):
    with MockProvider() as stopped_provider:
        write_config(home, stopped_provider)
    [reply] = cli.run_json("ask", "Hi", "-m", "chat/oak", status=1)["replies"]
    assert (reply["error"]["kind"], reply["cost_usd"]) == ("network", None)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["ask", "Hi", "-m", "nowhere/oak"], "no connection"),
        (["ask", "Hi", "-m", "chat/oak", "--attach", "missing.png"], "missing.png"),
        (["ask", "Hi", "-m", "chat/oak", "--temperature", "nan"], "temperature"),
        (["ask", "Hi", "--from", "nothing"], "no reply"),
        (["show", "nothing"], "no notebook"),
    ],
)
def test_bad_input_exits_2_with_one_json_document(cli, provider, arguments, expected_text):
    out, err = cli.run(*arguments, "--json", status=2)
    assert expected_text in err
    assert expected_text in json.loads(out)["error"]["message"]
    assert provider.requests == []


def test_a_broken_config_names_its_line(cli, home):
    (home / "config.toml").write_text("discover = false\n[connections.work\n")
    assert "line 2" in cli.run("models", status=2)[1]


def test_models_lists_windows_and_prices(cli):
    [oak] = cli.run_json("models", "ant/oak")
    assert (oak["context_window"], oak["images"], oak["prices"]["output"]) == (100_000, True, 10)


def test_asking_imports_neither_the_page_nor_pandas(cli):
    _, err = cli.run("ask", "Hi", "-m", "chat/oak", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"streamlit", "pandas", "plotly", "numpy", "PIL", "pypdf", "mcp", "mistralrs"}


def test_redirected_output_is_utf_8_whatever_the_code_page(cli, provider):
    provider.set_responses("oak", MockResponse("樫 ≈ oak"))
    assert "樫 ≈ oak" in cli.run("ask", "Hi", "-m", "chat/oak", env={"PYTHONIOENCODING": "cp1252"})[0]


def test_a_closed_standard_input_reads_as_empty(cli):
    with cli.start("batch", "-", "-m", "chat/oak", preexec_fn=lambda: os.close(0)) as command:
        assert b"is empty" in command.communicate(timeout=60)[1]
