"""The messages that the browser sends over the live socket. The field `do` is the type tag.

A button's message is its `data-` attributes, so all its values are strings.
"""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from branchbook.core.base_model import FrozenModel
from branchbook.core.errors import InputError, format_validation_error


class WatchNotebook(FrozenModel):
    do: Literal["watch"]
    # Empty once the tab has left the notebook page.
    notebook: str
    dark: bool
    frame: str = ""
    # The id of the cursor that this socket shares with its Streamlit session.
    cursor: str = ""


class SendPrompt(FrozenModel):
    do: Literal["send"]
    text: str
    # The idempotency key.
    key: str


class ComposerChanged(FrozenModel):
    do: Literal["typed"]
    text: str


class CellsNearViewport(FrozenModel):
    do: Literal["near"]
    ids: list[str]


class NotebookCommand(FrozenModel):
    do: Literal["stop_all", "blind", "unblind"]


class _TargetedMessage(FrozenModel):
    # The id of a cell or reply.
    id: str


class TargetedCommand(_TargetedMessage):
    do: Literal[
        "stop", "retry", "allow_unpriced", "attempt", "join", "unjoin",
        "show", "visit", "follow_link", "switch_back", "unvote",
    ]  # fmt: skip


class ChooseModel(_TargetedMessage):
    do: Literal["choose"]
    model: str


class RunSkippedLane(_TargetedMessage):
    do: Literal["catch_up"]
    lane: str


class CastVote(_TargetedMessage):
    do: Literal["vote"]
    # Both hold reply ids, separated by spaces.
    among: str
    best: str = ""


class SelectDiffPair(_TargetedMessage):
    do: Literal["pair"]
    left: str
    right: str


class TogglePanel(_TargetedMessage):
    do: Literal["unfold"]
    open: bool


class OpenDialog(FrozenModel):
    # The keys of `dialogs.registry.DIALOGS_BY_NAME`, which is imported only when first used.
    do: Literal[
        "add_models", "answer_tools", "ask_another", "compare", "context", "edit", "hand_off", "inspect",
        "lane", "lineups", "mark", "merge", "note", "rename", "share", "tools",
    ]  # fmt: skip
    # The id of the cell, reply or lane that the dialog acts on, if any.
    id: str = ""


class DialogInput(FrozenModel):
    do: Literal["report", "close"]
    dialog: str
    # By field id.
    values: dict[str, list[str]]
    pressed: str = ""


type ViewMessage = (
    ComposerChanged | CellsNearViewport | NotebookCommand | TargetedCommand | ChooseModel | RunSkippedLane
    | CastVote | SelectDiffPair | TogglePanel | OpenDialog | DialogInput
)  # fmt: skip
type ClientMessage = WatchNotebook | SendPrompt | ViewMessage

_ADAPTER: TypeAdapter[ClientMessage] = TypeAdapter(Annotated[ClientMessage, Field(discriminator="do")])


def parse_message(json_text: str) -> ClientMessage:
    """Parse `json_text`. Raises InputError if its type is unknown or its fields are invalid."""
    try:
        return _ADAPTER.validate_json(json_text)
    except ValidationError as error:
        raise InputError(f"The page sent an invalid message. Reload it. ({format_validation_error(error)})") from None
