"""The outcome of each contender on each prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from branchbook.core.cost import CostTotal
from branchbook.core.feedback import Contender, Scope
from branchbook.core.notebook import Cell
from branchbook.core.reply import Reply, sum_total_ms
from branchbook.core.tree import Column, Tree

# These errors come from the user's account or limits, and do not count against the model.
_ACCOUNT_ERROR_KINDS = ("limit", "auth", "billing")


@dataclass(frozen=True)
class PromptOutcome:
    """A contender's complete or failed attempt at one answer in one cell: the visible one, or else the latest."""

    contender: Contender
    reply: Reply
    # The calls that the user waited for: tool steps, then the reply.
    steps: Sequence[Reply]
    # `steps`, and the failed attempts before them.
    billed_calls: Sequence[Reply]

    @property
    def failed(self) -> bool:
        return self.reply.status == "failed"

    @property
    def is_cut_by_budget(self) -> bool:
        return any(step.is_cut_by_budget for step in self.steps)

    @property
    def usd(self) -> float | None:
        return CostTotal.from_costs(call.cost for call in self.billed_calls).known_usd

    @property
    def duration_ms(self) -> float | None:
        return sum_total_ms(self.steps)


def list_cells_in_scope(tree: Tree, scope: Scope) -> list[Cell]:
    tagged_cell_ids = {tree.replies[mark.reply].cell for mark in tree.marks.values() if scope.tag in mark.tags}
    return [
        cell for cell in tree.cells.values() if cell.kind == "prompt" and (not scope.tag or cell.id in tagged_cell_ids)
    ]


def iter_gradable_outcomes(tree: Tree, cell_id: str) -> Iterator[PromptOutcome]:
    """Yield the outcomes in cell `cell_id` of `tree` that no spending limit truncated."""
    return (outcome for outcome in iter_outcomes(tree, cell_id) if not outcome.is_cut_by_budget)


def iter_outcomes(tree: Tree, cell_id: str) -> Iterator[PromptOutcome]:
    """Yield the outcomes in cell `cell_id` of `tree`. Each repeat has one, as does a model that a fallback replaced."""
    retry_calls = [call for call in tree.get_calls(cell_id) if call.purpose == "retry"]
    for column in tree.get_columns(cell_id):
        visible_reply = tree.get_visible_reply(column)
        for (contender, _), attempts in _group_attempts(tree, column).items():
            *other_attempts, reply = sorted(attempts, key=lambda attempt: attempt is visible_reply)
            if reply.status == "complete" or (reply.error and reply.error.kind not in _ACCOUNT_ERROR_KINDS):
                failures = [attempt for attempt in other_attempts if attempt.status == "failed"]
                calls = {step.id: step for attempt in (*failures, reply) for step in tree.get_same_model_steps(attempt)}
                retries = [call for call in retry_calls if call.subject in calls]
                yield PromptOutcome(contender, reply, tree.get_same_model_steps(reply), [*calls.values(), *retries])


def _group_attempts(tree: Tree, column: Column) -> dict[tuple[Contender, str], list[Reply]]:
    """Group the attempts of `column` by contender and by the id of the first call of their answer."""
    attempt_groups: dict[tuple[Contender, str], list[Reply]] = {}
    first_call_ids: dict[str, str] = {}
    for reply in column.attempts:
        steps = tree.get_steps(reply)
        known_first_ids = (
            first_call_ids[call_id]
            for step in steps
            for call_id in (step.id, step.replaces)
            if call_id in first_call_ids
        )
        first_call_id = next(known_first_ids, steps[0].id)
        first_call_ids |= {step.id: first_call_id for step in steps}
        attempt_groups.setdefault((tree.get_contender(reply), first_call_id), []).append(reply)
    return attempt_groups
