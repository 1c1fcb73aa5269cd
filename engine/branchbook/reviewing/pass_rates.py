"""A notebook's checks, applied to its replies."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, assert_never

from cachetools import LRUCache

from branchbook.core.feedback import Check, Contender, Scope
from branchbook.core.formatting import format_count
from branchbook.core.notebook import Cell
from branchbook.core.statistics.clusters import assign_cell_clusters
from branchbook.core.statistics.estimates import IntervalEstimate
from branchbook.core.system.workers import PredicateWorker
from branchbook.core.tree import Tree
from branchbook.reviewing.check_worker import create_worker, run_check_in_worker
from branchbook.reviewing.checks import contains_text, describe_check, is_valid_json
from branchbook.reviewing.outcomes import PromptOutcome, iter_outcomes, list_cells_in_scope

_MAX_CACHED_OUTCOMES = 500_000


@dataclass
class CheckResult:
    outcome: PromptOutcome
    cell: Cell
    # Shared by the turns of a conversation and the repeats of a prompt.
    cluster: str
    # The checks that apply to it: the notebook's and its cell's own. A failed reply passes none.
    passed: dict[Check, bool] = field(default_factory=dict)
    # The reply's final answer. Empty if it has none, and None if no check looked for one.
    extracted_answer: str | None = None

    @property
    def failed_checks(self) -> list[Check]:
        return [check for check, passed in self.passed.items() if not passed]


@dataclass(frozen=True)
class PassRate:
    contender: Contender
    prompt_count: int
    failed_count: int
    overall: IntervalEstimate
    by_check: dict[Check, IntervalEstimate]


@dataclass
class CheckReport:
    # The notebooks' checks. A cell's own checks count in `results` and in the overall rates.
    checks: list[Check] = field(default_factory=list)
    results: list[CheckResult] = field(default_factory=list)
    # Messages about checks that timed out. Those checks are excluded from all rates.
    problems: list[str] = field(default_factory=list)
    # Replies that a spending limit truncated. They are not graded, and are excluded from all rates.
    cut_by_budget: list[PromptOutcome] = field(default_factory=list)

    @property
    def criteria(self) -> list[str]:
        """What a reply must do to pass, as predicates."""
        has_cell_checks = any(result.cell.checks for result in self.results)
        return [*map(describe_check, self.checks), *["meets its row's assertions"] * has_cell_checks]

    @property
    def budget_notice(self) -> str:
        """A sentence about `cut_by_budget`, which is empty if there are none."""
        counts = Counter(prompt_outcome.contender.name for prompt_outcome in self.cut_by_budget)
        replies = format_count(counts.total(), "reply", "replies")
        by_model = ", ".join(f"{name}: {count:,}" for name, count in sorted(counts.items()))
        return f"Not graded: {replies} that a spending limit cut short ({by_model})." if counts else ""

    @property
    def rates(self) -> list[PassRate]:
        """Each contender's pass rate, highest first."""
        results_by_contender = defaultdict(list)
        for result in self.results:
            results_by_contender[result.outcome.contender].append(result)
        rates = [self._compute_pass_rate(contender, results) for contender, results in results_by_contender.items()]
        return sorted(rates, key=lambda rate: (-rate.overall.value, rate.contender))

    def _compute_pass_rate(self, contender: Contender, results: Sequence[CheckResult]) -> PassRate:
        by_check = {
            check: _estimate_pass_rate(check_outcomes)
            for check in self.checks
            if (check_outcomes := [(result, result.passed[check]) for result in results if check in result.passed])
        }
        prompt_count = len({result.outcome.reply.cell for result in results})
        overall = _estimate_pass_rate((result, not result.failed_checks) for result in results)
        return PassRate(contender, prompt_count, sum(result.outcome.failed for result in results), overall, by_check)


def get_notebook_checks(tree: Tree) -> tuple[Check, ...]:
    """Return the checks of `tree`. With expected answers and no checks, the default is an "expected" check."""
    if not tree.notebook.checks and any(cell.expected_answers for cell in tree.cells.values()):
        return (Check(kind="expected"),)
    return tree.notebook.checks


class _MatchOutcome(NamedTuple):
    is_match: bool
    extracted_answer: str | None = None


class CheckRunner:
    def __init__(self) -> None:
        # Replies are immutable, so cached outcomes stay valid. None is a check that timed out.
        self._outcomes = LRUCache[tuple[Check, str, tuple[str, ...]], _MatchOutcome | None](_MAX_CACHED_OUTCOMES)
        self._lock = threading.Lock()

    def run(self, trees: Iterable[Tree], scope: Scope) -> CheckReport:
        report, results_by_check, notebook_checks = CheckReport(), defaultdict(list), set[Check]()
        for tree in trees:
            notebook_checks.update(checks := get_notebook_checks(tree))
            clusters = assign_cell_clusters(tree.cells.values())
            # A hand-off asks for something else, such as a review.
            for cell in (cell for cell in list_cells_in_scope(tree, scope) if not cell.hand_off):
                all_checks = dict.fromkeys((*checks, *cell.checks))
                applicable = [check for check in all_checks if check.kind != "expected" or cell.expected_answers]
                for prompt_outcome in iter_outcomes(tree, cell.id) if applicable else ():
                    if prompt_outcome.is_cut_by_budget:
                        report.cut_by_budget.append(prompt_outcome)
                        continue
                    report.results.append(result := CheckResult(prompt_outcome, cell, clusters[cell.id]))
                    for check in applicable:
                        results_by_check[check].append(result)
        with closing(create_worker()) as worker:
            for check, results in results_by_check.items():
                if not self._apply_check(check, results, worker):
                    report.problems.append(
                        f"The check that a reply {describe_check(check)} ran too long, and was stopped. Remove it, or "
                        "simplify it: a repeat inside a repeat, as in (a+)+, is the usual cause."
                    )
                elif check in notebook_checks:
                    report.checks.append(check)
        report.results = [result for result in report.results if result.passed]
        return report

    def _apply_check(self, check: Check, results: Sequence[CheckResult], worker: PredicateWorker) -> bool:
        """Record the outcome of `check` in each of `results`. After a timeout, record none and return False."""
        by_key = {(check, result.outcome.reply.id, result.cell.expected_answers): result for result in results}
        with self._lock:
            outcomes = {key: self._outcomes[key] for key in by_key if key in self._outcomes}
            if None not in outcomes.values() and (new_keys := [key for key in by_key if key not in outcomes]):
                computed = _compute_outcomes(check, [by_key[key] for key in new_keys], worker)
                outcomes |= dict(zip(new_keys, computed, strict=True)) if computed else dict.fromkeys(new_keys)
                self._outcomes.update(outcomes)
        completed = {key: outcome for key, outcome in outcomes.items() if outcome}
        if len(completed) < len(by_key):
            return False
        for key, result in by_key.items():
            is_match, extracted_answer = completed[key]
            result.passed[check] = is_match != check.negated and not result.outcome.failed
            if extracted_answer is not None and not result.outcome.failed:
                result.extracted_answer = extracted_answer
        return True


def _compute_outcomes(
    check: Check, results: Sequence[CheckResult], worker: PredicateWorker
) -> list[_MatchOutcome] | None:
    """Return None after a timeout."""
    texts = [result.outcome.reply.text for result in results]
    match check.kind:
        case "pattern" | "schema":
            matches = run_check_in_worker(worker, check, texts)
            return None if matches is None else list(map(_MatchOutcome, matches))
        case "contains":
            return [_MatchOutcome(contains_text(text, check.value)) for text in texts]
        case "json":
            return [_MatchOutcome(is_valid_json(text)) for text in texts]
        case "expected" | "equals":
            # Compiling the grader's patterns would slow every command's start.
            from branchbook.reviewing.grading.grader import grade_reply, is_exact_answer

            cases = zip(texts, (result.cell for result in results), strict=True)
            if check.kind == "equals":
                return [_MatchOutcome(is_exact_answer(text, [check.value])) for text in texts]
            if check.value:
                return [_MatchOutcome(is_exact_answer(text, cell.expected_answers)) for text, cell in cases]
            grades = (grade_reply(text, cell.expected_answers, cell.text) for text, cell in cases)
            return [_MatchOutcome(grade.is_correct, grade.extracted_answer) for grade in grades]
        case _:
            assert_never(check.kind)


def _estimate_pass_rate(outcomes: Iterable[tuple[CheckResult, bool]]) -> IntervalEstimate:
    """Replies to one cell are averaged, and the interval allows for correlation within a cluster."""
    from branchbook.core.statistics.intervals import estimate_proportion

    cells = defaultdict(list)
    for result, passed in outcomes:
        cells[result.cluster, result.cell.id].append(passed)
    return estimate_proportion(list(map(fmean, cells.values())), (cluster for cluster, _ in cells))
