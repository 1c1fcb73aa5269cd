"""Option types and decorators that several commands share."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import click

from branchbook.core.feedback import Scope
from branchbook.core.validation import validate_text


def build_choice_type(choices: Iterable[str]) -> click.Choice[str]:
    return click.Choice(list(choices), case_sensitive=False)


def parse_fraction(text: str) -> float:
    """Parse `text` as a fraction from 0 to 1. "60%", "60" and "0.6" are equal, and "1" means 100%."""
    try:
        number = float(text.strip().removesuffix("%").replace(",", "."))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise click.BadParameter(f"{text!r} is not a share. Write it as 60% or 0.6.")
    return number / 100 if "%" in text or number > 1 else number


def add_scope_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Pass `command` a `Scope` built from NOTEBOOK and --tag. With neither, it covers every notebook."""

    @click.argument("notebook", default="")
    @click.option("--tag", default="", metavar="TAG", help="Only cells in which a reply has this tag.")
    @wraps(command)
    def call_with_scope(notebook: str, tag: str, **options: Any) -> Any:
        return command(
            Scope(notebook=validate_text(notebook, "The notebook"), tag=validate_text(tag, "The tag")), **options
        )

    return call_with_scope
