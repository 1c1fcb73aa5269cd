"""Exceptions for errors that the user can correct. A failed model call is a `Failure` value instead."""

import logging
from typing import TYPE_CHECKING

from branchbook.core.hints import Hint, HintedText

if TYPE_CHECKING:
    from pydantic import ValidationError


class BranchbookError(Exception):
    """Its message names the cause and the remedy, and is shown without a traceback.

    The message names no page, command or flag. The app derives those from `hint`.
    """

    def __init__(self, message: str = "", *, hint: Hint | None = None) -> None:
        super().__init__(HintedText(message, hint))


class InputError(BranchbookError):
    """A prompt, file, name or setting cannot be used. Nothing was sent."""


class StoreError(BranchbookError):
    """The database cannot be opened or written."""


def log_unexpected_error(error: Exception) -> str:
    """Log the internal exception `error` with its traceback, and return the message for the user."""
    logging.getLogger("branchbook").error("An unexpected failure", exc_info=error)
    return f"Branchbook failed unexpectedly ({type(error).__name__}). The log has the details."


def format_validation_error(error: ValidationError) -> str:
    """List each invalid field in `error` with its reason. Values are omitted, since one may be an API key."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, detail["loc"])), detail["msg"])))
        for detail in error.errors(include_input=False)
    )
