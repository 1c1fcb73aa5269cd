"""The votes that a colleague saves from a blind ballot, and how they map onto the notebook."""

from collections.abc import Sequence
from itertools import chain, count
from typing import Literal

from pydantic import AwareDatetime, Field, ValidationError

from branchbook.core.base_model import FrozenModel, Json
from branchbook.core.errors import format_validation_error
from branchbook.core.feedback import Vote
from branchbook.core.formatting import format_count
from branchbook.core.ids import derive_ballot_id
from branchbook.core.tree import Tree
from branchbook.core.validation import validate_name
from branchbook.formats.notebook_file import build_corrupt_file_error, check_version


class _SavedVote(FrozenModel):
    cell: str
    among: tuple[str, ...] = Field(min_length=2)
    best: tuple[str, ...]
    blind: bool
    created: AwareDatetime


class _VotesFile(FrozenModel):
    branchbook: Literal["votes"]
    version: Literal[1]
    notebook: str
    voter: str
    voter_id: str = Field(default="", pattern="^[0-9a-f]{0,64}$")
    votes: tuple[_SavedVote, ...]


def read_votes(document: Json, file_name: str) -> list[Vote]:
    check_version(document, file_name, max_version=1)
    try:
        file = _VotesFile.model_validate(document)
    except ValidationError as error:
        raise build_corrupt_file_error(file_name, format_validation_error(error)) from None
    # Votes with an empty voter name would replace this user's own.
    voter = validate_name(file.voter, f'The "voter" in {file_name}')
    return [Vote(notebook=file.notebook, voter=voter, voter_id=file.voter_id, **dict(vote)) for vote in file.votes]


def resolve_ballot_ids(tree: Tree, votes: Sequence[Vote]) -> list[Vote]:
    """Replace a ballot's ids with those of `tree`. Any other id is kept, since a votes file may hold real ids."""
    ids = {derive_ballot_id(cell_id): cell_id for cell_id in tree.cells}
    ids |= {derive_ballot_id(reply.cell, reply.id): reply.id for reply in tree.replies.values()}
    return [
        vote.copy_with(
            cell=ids.get(vote.cell, vote.cell),
            among=tuple(ids.get(id_, id_) for id_ in vote.among),
            best=tuple(ids.get(id_, id_) for id_ in vote.best),
        )
        for vote in votes
    ]


def disambiguate_voters(tree: Tree, votes: Sequence[Vote]) -> list[Vote]:
    """Rename a voter to "NAME (2)" if `tree` has votes under NAME with another `voter_id`."""
    voter_ids = {vote.voter: vote.voter_id for vote in tree.votes.values()}

    def find_name(vote: Vote) -> str:
        names = chain([vote.voter], (f"{vote.voter} ({number})" for number in count(2)))
        return next(
            voter_name for voter_name in names if voter_ids.setdefault(voter_name, vote.voter_id) == vote.voter_id
        )

    return [vote.copy_with(voter=find_name(vote)) for vote in votes]


def describe_conflicts(tree: Tree, votes: Sequence[Vote], voter: str) -> list[str]:
    """Report how the disambiguated `votes` of one file, saved by `voter`, collide with those in `tree`."""
    notices = [
        f'Another voter is also named "{voter}", so these votes are stored under "{voter_name}".'
        for voter_name in {vote.voter for vote in votes} - {voter}
    ]
    overlapping = [(stored, vote) for vote in votes if (stored := tree.votes.get(vote.key))]
    if conflict_count := sum(set(stored.best) != set(vote.best) for stored, vote in overlapping):
        notices.append(
            f'"{votes[0].voter}" had already voted differently on {format_count(conflict_count, "prompt")}, '
            'and the later vote counts. If these are two people, change "voter" in the earlier file '
            "and import it again."
        )
    return notices
