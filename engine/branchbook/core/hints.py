"""Hints: the subject of a message's remedy, which an interface turns into the name of its page, command or flag."""

from typing import Literal, Self

# `Failure` stores its hint, so a value that a failure can carry must never be renamed.
Hint = Literal[
    "allow_unpriced",
    "anew",
    "batch",
    "choose_model",
    "connections",
    "encoding",
    "expected_column",
    "import",
    "judge",
    "list_conversations",
    "list_experiments",
    "list_models",
    "list_notebooks",
    "local_models",
    "model_settings",
    "prompt_column",
    "replace",
    "replay_original",
    "reprice",
    "show_notebook",
    "spending_limit",
    "sql",
    "tool_caller",
]


class HintedText(str):
    """A message with an optional hint. Interpolation and pydantic's validation return a plain `str` without it."""

    hint: Hint | None

    def __new__(cls, text: str, hint: Hint | None = None) -> Self:
        """`hint` defaults to the hint of `text`."""
        self = super().__new__(cls, text)
        self.hint = hint or get_hint(text)
        return self

    def __str__(self) -> str:
        """Return `self`, so that `str(error)` keeps the hint of the error's message."""
        return self


def get_hint(text: str) -> Hint | None:
    return getattr(text, "hint", None)


def prefix_message(prefix: str, message: str) -> HintedText:
    """Concatenate `prefix` and `message`, keeping the hint of `message`."""
    return HintedText(prefix + message, get_hint(message))
