"""The user's votes, notes and tags."""

import re
from collections.abc import Iterable, Sequence

from branchbook.core.errors import InputError
from branchbook.core.feedback import Mark, Vote
from branchbook.core.validation import validate_name, validate_text
from branchbook.store.store import Store

MAX_TAGS = 32


class FeedbackService:
    def __init__(self, store: Store) -> None:
        self._store = store

    def vote(
        self,
        notebook_id: str,
        cell_id: str,
        best: Sequence[str],
        *,
        among: Sequence[str] | None = None,
        blind: bool = False,
    ) -> Vote:
        """`best` names one reply, several for a tie, or none for "all bad". `among` is what the voter saw."""
        with self._store.transaction():
            tree = self._store.get_tree(notebook_id)
            complete_ids = {
                reply.id for reply in tree.get_answers(tree.get_cell(cell_id).id) if reply.status == "complete"
            }
            among = [reply.id for reply in tree.get_candidates(cell_id)] if among is None else among
            if len(set(among)) < 2 or not complete_ids >= set(among):
                raise InputError("A vote needs two or more finished replies in one cell. Ask another model first.")
            if unknown_ids := set(best) - set(among):
                raise InputError(f"Reply {min(unknown_ids)} is not among those compared: {', '.join(among)}.")
            among, best = tuple(dict.fromkeys(among)), tuple(dict.fromkeys(best))
            vote = Vote(notebook=notebook_id, cell=cell_id, among=among, best=best, blind=blind)
            self._store.save_feedback(notebook_id, [vote])
        return vote

    def delete_vote(self, notebook_id: str, cell_id: str) -> None:
        if vote := self._store.get_tree(notebook_id).get_user_vote(cell_id):
            self._store.delete_vote(vote)

    def save_mark(self, notebook_id: str, reply_id: str, note: str = "", tags: str | Iterable[str] = ()) -> Mark:
        """Replace the `note` and `tags` of reply `reply_id`. `tags` are lower-cased, and may be comma-separated."""
        reply = self._store.get_tree(notebook_id).get_reply(reply_id)
        note = validate_text(note, "The note").strip()
        mark = Mark(notebook=notebook_id, reply=reply.id, note=note, tags=normalize_tags(tags))
        self._store.save_feedback(notebook_id, marks=[mark])
        return mark


def normalize_tags(tags: str | Iterable[str]) -> tuple[str, ...]:
    stripped_tags = (tag.strip().lstrip("#") for tag in (re.split("[,;]", tags) if isinstance(tags, str) else tags))
    normalized_tags = tuple(
        dict.fromkeys(validate_name(tag, "A tag").casefold() for tag in stripped_tags if tag.strip())
    )
    if len(normalized_tags) > MAX_TAGS:
        raise InputError(f"A reply takes at most {MAX_TAGS} tags, got {len(normalized_tags)}. Remove some.")
    return normalized_tags
