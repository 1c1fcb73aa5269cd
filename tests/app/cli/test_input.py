import os
import socket
import subprocess
from pathlib import Path

import click
import pytest

from branchbook_app.cli import branchbook
from branchbook_app.cli.registry import COMMANDS
from tests.support.workspace_fixtures import get_sent_messages


@pytest.mark.parametrize(
    ("arguments", "data", "expected"),
    [
        (("ask", "Summarise.", "-m", "chat/oak"), b"DOC\n", ["DOC\n\nSummarise."]),
        (("batch", "-", "-m", "chat/oak"), b"First row\n", ["First row"]),
        (("ask", "Hi", "-m", "chat/oak", "--schema", "-"), b'{"type": "object"}', ["Hi"]),
        (("sql", "-"), b"SELECT 1", []),
    ],
)
def test_a_slow_pipe_is_awaited_with_a_notice(cli, provider, arguments, data, expected):
    with cli.start(*arguments, stdin=subprocess.PIPE) as process:
        assert b"Waiting for standard input" in process.stderr.readline()
        assert not provider.requests
        process.communicate(data, timeout=60)
    assert (process.returncode, [get_sent_messages(request)[-1][1] for request in provider.requests]) == (0, expected)


def test_a_socket_on_standard_input_is_read_like_a_pipe(cli, provider):
    # Node.js gives its child processes sockets for pipes.
    example_runner, writer = socket.socketpair()
    with example_runner, writer, cli.start("ask", "Summarise.", "-m", "chat/oak", stdin=example_runner) as process:
        writer.sendall(b"DOC")
        writer.shutdown(socket.SHUT_WR)
        process.communicate(timeout=60)
    assert get_sent_messages(provider.requests[0]) == [("user", "DOC\n\nSummarise.")]


def test_unreadable_standard_input_is_ignored(cli, provider):
    # nohup replaces a terminal with a write-only descriptor.
    with Path(os.devnull).open("wb") as stdin, cli.start("ask", "Hi", "-m", "chat/oak", stdin=stdin) as process:
        process.communicate(timeout=60)
    assert (process.returncode, get_sent_messages(provider.requests[0])) == (0, [("user", "Hi")])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_single_valued_option_rejects_a_repetition(name):
    context = click.Context(branchbook)
    for option in branchbook.get_command(context, name).params:
        if isinstance(option, click.Option) and not option.is_flag:
            arguments = [name, option.opts[0], "1", option.opts[-1], "2"]
            if option.multiple:
                assert branchbook.resolve_command(context, arguments)[2] == arguments[1:]
            else:
                with pytest.raises(click.BadOptionUsage, match="takes one value, but was given 2 times"):
                    branchbook.resolve_command(context, arguments)


def test_repeated_system_prompts_send_nothing(cli, provider):
    _, error = cli.run("ask", "Hi", "-m", "chat/oak", "--system", "A", "--system=B", "--system", "C", status=2)
    assert ("--system takes one value, but was given 3 times" in error, provider.requests) == (True, [])
    assert "Usage: branchbook ask" in cli.run("ask", "-h")[0]
    assert "See `branchbook ask --help`" in cli.run("ask", "--sytem", "A", status=2)[1]
