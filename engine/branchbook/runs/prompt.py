"""The parameters of sending a prompt."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from branchbook.core.context_policy import ContextPolicy
from branchbook.core.errors import InputError
from branchbook.core.messages import Text, ToolResult, UserPart
from branchbook.core.notebook import HandOff, Lane, Notebook
from branchbook.core.reply import Reply
from branchbook.core.tool_config import Toolbox
from branchbook.core.tree import Tree
from branchbook.core.validation import MAX_ATTACHMENTS, validate_text
from branchbook.runs.attachments import LoadedAttachment
from branchbook.runs.cursor_tracker import CursorTracker


@dataclass(frozen=True)
class Prompt:
    text: str
    # The notebook to add to. Only its id matters once it has been stored.
    notebook: Notebook
    attachments: Sequence[LoadedAttachment] = ()
    # Attachments that the notebook has stored already.
    stored_attachments: Sequence[UserPart] = ()
    # If empty, the prompt goes to the notebook's lineup.
    lanes: Sequence[Lane] = ()
    # The new lineup, if it has more lanes than `lanes`.
    lineup: tuple[Lane, ...] | None = None
    # Whether `lanes` were named with `@`.
    is_addressed: bool = False
    # Whether it directly follows a model switch, which is reverted if the reply fails.
    follows_switch: bool = False
    # Whether a single model may be offered the switch tool. Only the app's composer sets this.
    may_switch: bool = False
    allows_unpriced: bool = False
    # Whether each lane resumes the thread that its model last had, whatever the lane's id.
    resumes_by_model: bool = False
    # Changes to the notebook that come with this prompt.
    system: str | None = None
    toolbox: Toolbox | None = None
    context: ContextPolicy | None = None
    # The reply that every lane continues, instead of its own.
    from_reply: str | None = None
    # For that reply's tool calls, by id: results that the user provides, and calls that the user approves.
    tool_results: Mapping[str, str | ToolResult] = field(default_factory=dict)
    approved: Collection[str] = ()
    hand_off: HandOff | None = None
    # The cell that this is a new version of. Its attachments are inherited.
    edited_cell_id: str | None = None
    # The idempotency key, and the new cell's id. Sending the same key and text again has no effect.
    key: str | None = None
    # The sender's position in the notebook. None is the notebook's default cursor.
    cursor: CursorTracker | None = None

    @property
    def has_content(self) -> bool:
        return bool(self.text.strip() or self.attachments or self.stored_attachments)

    @property
    def has_tool_results(self) -> bool:
        return bool(self.tool_results or self.approved)

    @property
    def is_tool_step(self) -> bool:
        """Whether it only answers tool calls, so that its replies belong to the cell that made them."""
        return self.has_tool_results and not self.has_content

    def get_lanes(self, tree: Tree) -> Sequence[Lane]:
        if self.lanes:
            return self.lanes
        if self.edited_cell_id and (edited := tree.get_cell(self.edited_cell_id)).hand_off:
            return edited.lanes
        if self.is_tool_step and self.from_reply:
            return [tree.get_lane(tree.get_reply(self.from_reply))]
        return tree.notebook.lineup

    def build_parts(self, inherited_parts: Sequence[UserPart] = ()) -> tuple[UserPart, ...]:
        text = validate_text(self.text, "The prompt")
        files = (*inherited_parts, *self.stored_attachments, *(attachment.part for attachment in self.attachments))
        if len(files) > MAX_ATTACHMENTS:
            raise InputError(
                f"A prompt takes at most {MAX_ATTACHMENTS} attachments, got {len(files)}. Send the rest in another."
            )
        if not text.strip() and not files:
            raise InputError("The prompt is empty. Type something, or attach a file.")
        return (*files, Text(text=text)) if text.strip() else files

    def build_tool_results(self, calling_reply: Reply | None) -> tuple[ToolResult, ...]:
        if not self.has_tool_results:
            return ()
        if calling_reply is None:
            raise InputError("A tool result needs the reply that made the call. Name that reply.", hint="tool_caller")
        names = {call.id: call.name for call in calling_reply.tool_calls}
        if unknown_ids := sorted({*self.tool_results, *self.approved} - names.keys()):
            call_summary = f"Its calls are {', '.join(names)}." if names else "It called no tool."
            raise InputError(f"Reply {calling_reply.id} made no call {unknown_ids[0]!r}. {call_summary}")
        return tuple(
            ToolResult(call_id=call_id, name=name, text=validate_text(result, "A tool result"))
            if isinstance(result, str)
            else result
            for call_id, name in names.items()
            if (result := self.tool_results.get(call_id)) is not None
        )
