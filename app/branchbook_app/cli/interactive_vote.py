"""Blind votes in a terminal."""

import click

from branchbook import Workspace
from branchbook.core.feedback import Scope
from branchbook.core.formatting import format_count, truncate_line
from branchbook.render.model_names import mask_replies
from branchbook.reviewing.judge_prompt import format_reply
from branchbook.reviewing.voting_session import VoteCandidates, VotingSession
from branchbook_app.cli.output import print_json, print_message, print_table

_VOTE_PROMPT = "The best's number (several for a tie), t all tie, b all bad, s skip, u undo, q quit"


def run_voting_session(session: VotingSession) -> None:
    while ballot := session.get_next_candidates():
        _print_candidates(ballot, session.remaining_count)
        indexes_by_number = {str(index + 1): index for index in range(len(ballot.replies))}
        tokens = _read_choice(indexes_by_number)
        match tokens:
            case ["q"]:
                return
            case ["u"]:
                session.undo()
            case ["s"]:
                session.skip(ballot)
            case _:
                session.vote(
                    ballot,
                    [index for number, index in indexes_by_number.items() if number in tokens or tokens == ["t"]],
                )
                for number, reply, metrics in zip(indexes_by_number, ballot.replies, ballot.metric_labels, strict=True):
                    print_message(f"{number} was {ballot.tree.get_contender(reply).name}: {metrics}", fg="green")
    print_message("Nothing is left to vote on. `branchbook rank` has the result.")


def list_unvoted_cells(workspace: Workspace, scope: Scope, as_json: bool) -> None:
    ballots = workspace.reviews.list_vote_candidates(scope)
    if as_json:
        print_json(
            [
                {
                    "notebook": ballot.cell.notebook,
                    "cell": ballot.cell.id,
                    "prompt": ballot.cell.text,
                    "expected": ballot.cell.expected,
                }
                | {"replies": [{"id": reply.id, "text": reply.text} for reply in mask_replies(ballot.replies)]}
                for ballot in ballots
            ]
        )
        return
    if ballots:
        rows = [
            (ballot.cell.notebook, ballot.cell.id, str(len(ballot.replies)), truncate_line(ballot.cell.text, 70))
            for ballot in ballots
        ]
        print_table(("notebook", "cell", ">replies", "prompt"), rows)
    print_message(f"{format_count(len(ballots), 'cell')} to vote on.", err=True)


def _read_choice(indexes_by_number: dict[str, int]) -> list[str]:
    while True:
        tokens = str(click.prompt(_VOTE_PROMPT)).lower().replace(",", " ").split()
        if tokens and (set(tokens) <= set(indexes_by_number) or (len(tokens) == 1 and tokens[0] in set("tbsuq"))):
            return tokens


def _print_candidates(ballot: VoteCandidates, remaining_count: int) -> None:
    print_message(f"\n[{remaining_count:,} to go] {ballot.cell.text}", bold=True, fg="blue")
    for attachment in ballot.cell.attachments:
        print_message(f"Attached: {attachment.name}", dim=True)
    if ballot.cell.expected_answers:
        print_message(f"Expected: {ballot.cell.expected_text}", dim=True)
    for number, reply in enumerate(mask_replies(ballot.replies), 1):
        print_message(f"\nReply {number}", bold=True)
        print_message(format_reply(reply))
    print_message()
