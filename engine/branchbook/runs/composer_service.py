"""Parsing and submitting the composer's input (prompts, /model and @mentions), and acting on switch entries."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from branchbook.core.errors import InputError
from branchbook.core.formatting import truncate_line
from branchbook.core.hints import get_hint
from branchbook.core.lane_state import resume_lanes
from branchbook.core.notebook import Cell, Lane, Notebook, Switch
from branchbook.core.tree import Tree
from branchbook.core.validation import validate_lineup
from branchbook.providers.resolver.resolver import Resolution
from branchbook.runs.cursor_tracker import CursorTracker, load_tree
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.model_switch import ModelSwitcher, SwitchEvent, build_continuation_reply, find_previous_lineup
from branchbook.runs.prompt import Prompt
from branchbook.runs.prompt_service import PromptService
from branchbook.runs.runner import Turn

_ESCAPED_PREFIX = re.compile(r"\\+[@/]")
_MODEL_COMMAND = re.compile(r"/model(?:[ \t]+([^\n]*))?(?:\n(.*))?", re.DOTALL | re.IGNORECASE)
# @"any words", or @word with its version if one follows. A prompt on a later line keeps its indentation.
_MENTION = re.compile(
    r"""@(?: ["“]([^"”\n]+)["”] | ([^\s@,]+?(?:[ ]\d+\.\d+)?) (?=[,:]?(?:\s|$)|[,@]) ) [,:]? (?:\s*\n|\s*)""",
    re.VERBOSE,
)
# @up to three words: before a colon.
_PHRASE_MENTION = re.compile(r"@([^\s@\"“]+(?:[ ][^\s@,.?!]+|[ ]\d+\.\d+){1,2}):(?=\s|$)(?:\s*\n|\s*)")

# Splits a line into a model query and the prompt after it.
type SplitPrompt = Callable[[str], tuple[str, str]]


@dataclass(frozen=True)
class ComposerInput:
    text: str
    # The query after /model, or None if there is no such command.
    model_query: str | None = None
    mentions: tuple[str, ...] = ()
    # Whether only a space separates `model_query` from `text`, so that the boundary is inferred.
    is_boundary_inferred: bool = False


def escape_input(text: str) -> str:
    """The input that `parse_input` parses as the plain prompt `text`."""
    stripped_text = text.lstrip()
    is_special = (
        _ESCAPED_PREFIX.match(stripped_text) or _MODEL_COMMAND.fullmatch(stripped_text) or _MENTION.match(stripped_text)
    )
    return f"\\{stripped_text}" if is_special else text


def parse_input(input_text: str, split_prompt: SplitPrompt) -> ComposerInput:
    """Parse a leading /model command or @mentions in `input_text`. A backslash before the / or @ escapes it."""
    stripped_text = input_text.lstrip()
    if _ESCAPED_PREFIX.match(stripped_text):
        return ComposerInput(stripped_text[1:])
    if command := _MODEL_COMMAND.fullmatch(stripped_text):
        query, first_line = split_prompt(line := (command[1] or "").strip())
        text = f"{first_line}\n{command[2] or ''}".lstrip("\r\n").rstrip()
        return ComposerInput(text, model_query=query, is_boundary_inferred=line.startswith(f"{query} "))
    mentions, position = [], 0
    while mention := _match_mention(stripped_text, position, split_prompt):
        mentions.append(next(filter(None, mention.groups())))
        position = mention.end()
    return ComposerInput(stripped_text[position:], mentions=tuple(mentions)) if mentions else ComposerInput(input_text)


def _match_mention(text: str, position: int, split_prompt: SplitPrompt) -> re.Match[str] | None:
    """In "@haiku translate this: hola", the words before the colon are not all part of the model's name."""
    phrase = _PHRASE_MENTION.match(text, position)
    if phrase and split_prompt(f"{phrase[1]}: any prompt")[0] == phrase[1]:
        return phrase
    return _MENTION.match(text, position)


class ComposerService:
    def __init__(self, services: RunDependencies, prompts: PromptService) -> None:
        self._store = services.store
        self._connections = services.connections
        self._resolver = services.resolver
        self._prompts = prompts
        self._switcher = ModelSwitcher(services)

    def submit(self, prompt: Prompt) -> Turn | None:
        """Parse and send `prompt`.

        Returns None if nothing was sent: the model was only switched, or a choice is pending.
        """
        tree = self._prompts.get_prompt_tree(prompt)
        edited_cell = tree.get_cell(prompt.edited_cell_id) if prompt.edited_cell_id else None
        if edited_cell and edited_cell.hand_off:
            return self._prompts.send(prompt)
        parsed_input = parse_input(prompt.text, self._resolver.split_prompt)
        prompt = replace(prompt, text=parsed_input.text, may_switch=True)
        if parsed_input.model_query is not None:
            return self._handle_model_command(
                tree, parsed_input.model_query, prompt, allow_typos=not parsed_input.is_boundary_inferred
            )
        if parsed_input.mentions:
            return self._handle_mentions(tree, parsed_input.mentions, prompt)
        if edited_cell and edited_cell.addressed:
            return self._send_to_models(tree, [lane.model for lane in edited_cell.lanes], prompt)
        return self._prompts.send(prompt)

    def preview_prompt(self, prompt: Prompt) -> Prompt | None:
        """The prompt that `submit` would send for `prompt`, for a cost estimate.

        None if there is none, or its model is ambiguous.
        """
        parsed_input, tree = (
            parse_input(prompt.text, self._resolver.split_prompt),
            self._prompts.get_prompt_tree(prompt),
        )
        if parsed_input.model_query is not None:
            return None
        prompt = replace(prompt, text=parsed_input.text if parsed_input.text.strip() else ".", may_switch=True)
        resolutions = [self._resolve_mention(tree, query) for query in parsed_input.mentions]
        if any(resolution.outcome in ("choose", "none") for resolution in resolutions):
            return None
        return (
            self._build_addressed_prompt(tree, [resolution.models[0].ref for resolution in resolutions], prompt)
            if resolutions
            else prompt
        )

    def submit_tool_results(self, prompt: Prompt, reader_model: str = "") -> Turn:
        """Send the tool results in `prompt`. If `reader_model` names another model, it takes over the caller's lane."""
        tree = self._prompts.get_prompt_tree(prompt)
        lane = tree.get_lane(tree.get_reply(prompt.from_reply or ""))
        if not reader_model or (ref := self._prompts.resolve_model(reader_model)) == lane.model:
            return self._prompts.send(replace(prompt, lanes=[lane]))
        entry = self._switcher.build_switch(tree, self._connections.get_model(ref), lane)
        is_in_lineup = entry.lineup != tree.notebook.lineup
        prompt = replace(prompt, lanes=[lane.copy_with(model=ref, rule=None)])
        return self._send_with_entry(prompt, entry if is_in_lineup else None)

    def find_unconnected_lanes(self, tree: Tree) -> list[Lane]:
        """The lanes that were imported with `tree`, and whose models have no usable connection in this workspace."""
        if not any(cell.imported for cell in tree.cells.values()):
            return []
        used_ids = {reply.lane for reply in tree.replies.values() if not reply.imported}
        unused_lanes = [lane for lane in tree.notebook.lineup if lane.id not in used_ids]
        return [lane for lane in unused_lanes if not all(map(self._is_connected, lane.models))]

    def change_model(self, notebook: Notebook, lane: Lane, ref: str, cursor: CursorTracker | None = None) -> None:
        tree = load_tree(self._store, notebook, cursor)
        self._switcher.save_entry(
            notebook, self._switcher.build_switch(tree, self._connections.get_model(ref), lane), cursor
        )

    def choose_model(self, notebook_id: str, entry_id: str, ref: str, cursor: CursorTracker | None = None) -> None:
        """Select the choice `ref` of the switch entry `entry_id`, and send the request that was pending on it."""
        tree = load_tree(self._store, notebook_id, cursor)
        entry, offer = _get_open_entry(tree, entry_id)
        if ref not in offer.choices:
            raise InputError(f"{ref} was not among the choices. Pick it in the lane's settings.")
        prompt = Prompt(
            entry.text,
            tree.notebook,
            stored_attachments=entry.attachments,
            key=f"{entry_id}p",
            may_switch=True,
            cursor=cursor,
        )
        if offer.adds_lane:
            self._send_to_models(tree, [ref], prompt)
            return
        self._switcher.save_entry(
            notebook_id, self._switcher.build_switch(tree, self._connections.get_model(ref)), cursor, f"{entry_id}s"
        )
        if offer.answers:
            self._prompts.continue_after_switch(build_continuation_reply(tree.get_reply(offer.answers), ref), cursor)
        elif entry.parts:
            self._prompts.send(replace(prompt, follows_switch=True))

    def revert_switch(self, notebook_id: str, entry_id: str, cursor: CursorTracker | None = None) -> None:
        tree = load_tree(self._store, notebook_id, cursor)
        _, switch = _get_open_entry(tree, entry_id)
        self._switcher.save_entry(notebook_id, self._switcher.build_revert(tree, switch.before), cursor)

    def _handle_model_command(self, tree: Tree, query: str, prompt: Prompt, *, allow_typos: bool) -> Turn | None:
        lineup, key = tree.notebook.lineup, prompt.key and f"{prompt.key}s"
        if key in tree.cells:
            return self._prompts.send(prompt) if prompt.has_content else None
        previous_lineup = find_previous_lineup(tree)
        if previous_lineup and max(len(previous_lineup), len(lineup)) > 1 and self._resolver.is_go_back(query):
            entry = self._switcher.build_revert(tree, previous_lineup)
        else:
            resolution = self._switcher.resolve(tree, query, lineup[0] if len(lineup) == 1 else None)
            if resolution.models and (
                unrecognized := self._resolver.find_unrecognized_words(query, allow_typos=allow_typos)
            ):
                raise InputError(
                    f'"{truncate_line(unrecognized[0], 40)}" names no connected model. To send it as a prompt, '
                    "put the name first and a comma after it: "
                    f"/model {self._resolver.get_shortest_alias(resolution.models[0])}, …"
                )
            if resolution.outcome == "none" or (resolution.outcome == "already" and not prompt.has_content):
                raise InputError(resolution.line)
            if resolution.outcome == "already":
                return self._prompts.send(prompt)
            if resolution.outcome == "choose":
                self._save_offer(self._switcher.build_offer(tree, resolution), prompt)
                return None
            entry = self._switcher.build_switch(tree, resolution.models[0])
        if prompt.edited_cell_id:
            return self._send_with_entry(replace(prompt, lanes=entry.lineup or ()), entry)
        self._switcher.save_entry(prompt.notebook, entry, prompt.cursor, key)
        return self._prompts.send(replace(prompt, follows_switch=True)) if prompt.has_content else None

    def _handle_mentions(self, tree: Tree, mentions: tuple[str, ...], prompt: Prompt) -> Turn | None:
        refs = []
        for query in mentions:
            resolution = self._resolve_mention(tree, query)
            if resolution.outcome == "none":
                raise InputError(
                    f"{resolution.line} To send the @ as text, put a backslash before it.",
                    hint=get_hint(resolution.line),
                )
            if resolution.outcome == "choose" and len(mentions) == 1:
                self._save_offer(self._switcher.build_offer(tree, resolution, adds_lane=True), prompt)
                return None
            if resolution.outcome == "choose":
                raise InputError(
                    f"@{query} could be {' or '.join(model.ref for model in resolution.models)}. Say which."
                )
            refs.append(resolution.models[0].ref)
        return self._send_to_models(tree, refs, prompt)

    def _resolve_mention(self, tree: Tree, query: str) -> Resolution:
        """Resolve `query`, preferring a model in the lineup to any other match."""
        lineup_resolutions = (self._switcher.resolve(tree, query, lane) for lane in tree.notebook.lineup)
        return next(
            (resolution for resolution in lineup_resolutions if resolution.outcome == "already"), None
        ) or self._switcher.resolve(tree, query)

    def _send_to_models(self, tree: Tree, refs: Sequence[str], prompt: Prompt) -> Turn | None:
        prompt = self._build_addressed_prompt(tree, refs, prompt)
        entry = self._switcher.build_lane_addition(tree, prompt.lineup or ())
        if prompt.has_content or prompt.edited_cell_id:
            return self._send_with_entry(prompt, entry if tree.notebook.lineup else None)
        if entry is None:
            raise InputError("That model is in the lineup already. Add a prompt after its name to ask it alone.")
        self._switcher.save_entry(tree.notebook, entry, prompt.cursor, prompt.key)
        return None

    def _send_with_entry(self, prompt: Prompt, entry: SwitchEvent | None) -> Turn:
        """`entry` is saved after `prompt`, so it is on the prompt's branch and a rejected prompt leaves no entry."""
        turn = self._prompts.send(prompt)
        if entry and turn.runs:
            self._switcher.save_entry(prompt.notebook, entry, prompt.cursor)
        return turn

    def _build_addressed_prompt(self, tree: Tree, refs: Sequence[str], prompt: Prompt) -> Prompt:
        """`prompt` for the lanes of `refs` only, with those that the lineup lacks added to it."""
        unconnected = self.find_unconnected_lanes(tree)
        retained_lanes = [lane for lane in tree.notebook.lineup if lane not in unconnected]
        missing_lanes = [
            Lane(model=ref) for ref in dict.fromkeys(refs) if all(ref != lane.model for lane in retained_lanes)
        ]
        lineup = (*retained_lanes, *resume_lanes(tree, missing_lanes, tree.notebook.tip, retained_lanes))
        validate_lineup(lineup)
        lanes = [lane for lane in lineup if lane.model in refs]
        return replace(prompt, lanes=lanes, lineup=lineup, is_addressed=True)

    def _is_connected(self, ref: str) -> bool:
        try:
            self._connections.validate_model(self._connections.get_model(ref))
        except InputError:
            return False
        return True

    def _save_offer(self, offer: Switch, prompt: Prompt) -> None:
        if prompt.edited_cell_id:
            raise InputError(f"That could be {' or '.join(offer.choices)}. Name one of them in full.")
        with self._store.transaction():
            for attachment in prompt.attachments:
                self._store.blobs.put(prompt.notebook.id, attachment.blobs)
            pending_parts = prompt.build_parts() if prompt.has_content else ()
            self._switcher.save_entry(
                prompt.notebook, SwitchEvent(offer, pending_parts=pending_parts), prompt.cursor, prompt.key
            )


def _get_open_entry(tree: Tree, entry_id: str) -> tuple[Cell, Switch]:
    entry = tree.open_switch_entry
    if entry is None or entry.switch is None or entry.id != entry_id:
        raise InputError("The notebook has moved on since that line. Use /model to switch now.")
    return entry, entry.switch
