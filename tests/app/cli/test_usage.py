import subprocess
import sys

import click
import pytest
from rich.console import Console

from branchbook.core.cost_estimate import Quote
from branchbook_app.cli import branchbook, output
from branchbook_app.cli.dry_run import serialize_total_quote
from branchbook_app.cli.registry import COMMANDS


def test_help_lists_every_command_and_imports_none():
    command = [sys.executable, "-X", "importtime", "-m", "branchbook_app", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in process.stdout for name in COMMANDS)
    assert "pydantic" not in process.stderr


def test_a_mistyped_command_gets_a_suggestion():
    with pytest.raises(click.NoSuchCommand) as raised:
        branchbook.main(["deside"], standalone_mode=False)
    assert "'decide'" in raised.value.format_message()


@pytest.mark.parametrize(("command", "option"), [("decide", "quality"), ("costs", "cache-hit")])
def test_fraction_options_accept_the_same_formats(command, option):
    def parse_option(text):
        context = branchbook.get_command(None, command).make_context(command, [f"--{option}", text])
        return context.params[option.replace("-", "_")]

    assert list(map(parse_option, ["60", "60%", "0.6", "0,6", "1", "1%", "0"])) == [0.6, 0.6, 0.6, 0.6, 1, 0.01, 0]
    for text in ("101", "-1", "nan", "most", ""):
        with pytest.raises(click.BadParameter, match="60% or"):
            parse_option(text)


def test_a_narrow_terminal_wraps_headings_before_names(monkeypatch, capsys):
    monkeypatch.setattr(output, "create_console", lambda stderr: Console(width=40))
    output.print_table(("model", ">median time to the first token"), [("llamacpp/smollm2-135m-instruct", "3.2 s")])
    assert "llamacpp/smollm2-135m-instruct" in capsys.readouterr().out


def test_control_characters_are_removed_from_tables(capsys):
    output.print_table(["contains \x1b[2J"], [["\x1b[2J"]])
    assert "\x1b" not in capsys.readouterr().out


def test_a_quote_with_no_known_price_is_not_zero():
    unknown, free, priced = Quote(None, None, None, "unknown"), Quote(0, 0, 0, "free"), Quote(1, 2, 3, "past replies")
    totals = [serialize_total_quote(quotes) for quotes in ([unknown], [unknown, free], [free], [unknown, priced])]
    assert [tuple(total.values()) for total in totals] == [(None, None, 1), (None, None, 1), (0, 0, 0), (1, 3, 1)]
