"""Asking before a run that may be dear."""

import sys
from collections.abc import Iterable

import click

from branchbook.core.cost_estimate import Quote, sum_quotes
from branchbook.core.overrun import needs_confirmation


def is_interactive() -> bool:
    """Whether standard input and standard error are both terminals."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm_cost(quotes: Iterable[Quote]) -> None:
    """Ask for confirmation of expensive `quotes`, in interactive use only. Declining aborts the command."""
    _, high, unpriced = sum_quotes(quotes)
    if needs_confirmation(high, unpriced) and is_interactive():
        click.confirm("Start?", abort=True, err=True)
