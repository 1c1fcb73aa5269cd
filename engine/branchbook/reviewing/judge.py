"""Planning and running a judge, and measuring its agreement with human votes."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from hashlib import sha256
from math import inf
from typing import Self

import orjson

from branchbook.core.call import Request
from branchbook.core.cost import CostTotal
from branchbook.core.cost_estimate import OutputTokenStats, Quote, format_total_quote
from branchbook.core.errors import InputError
from branchbook.core.feedback import Scope
from branchbook.core.formatting import format_count, format_total, truncate_line
from branchbook.core.hints import prefix_message
from branchbook.core.messages import Image, Message, Text, UserMessage
from branchbook.core.model import Billing, Model
from branchbook.core.notebook import Cell
from branchbook.core.overrun import CostProjection, CostTracker
from branchbook.core.reply import Reply, shuffle_replies
from branchbook.core.statistics.estimates import IntervalEstimate
from branchbook.core.system.jobs import Job
from branchbook.core.tree import Tree
from branchbook.providers.history.adapt import adapt_history
from branchbook.providers.history.builder import HistorySizeCache, build_history, collect_digests, iter_attachments
from branchbook.providers.history.prompt_templates import build_transcript
from branchbook.providers.history.token_estimation import estimate_request_tokens, estimate_text_tokens
from branchbook.reviewing.judge_prompt import DEFAULT_RUBRIC, build_judge_prompt, build_verdict, parse_judge_scores
from branchbook.reviewing.outcomes import list_cells_in_scope
from branchbook.runs.budget import BudgetService
from branchbook.runs.call_executor import CallExecutor
from branchbook.runs.cancellation import CallCancelledError, CancelScope
from branchbook.runs.concurrency_limiter import DEFAULT_LIMITS, WAITING_NOTE, CircuitBreaker, get_connection_limit
from branchbook.runs.dependencies import RunDependencies
from branchbook.store.review_queries import VerdictPair
from branchbook.store.store import Store

# Planning holds every notebook in memory.
MAX_CELLS = 20_000
# A verdict is short, regardless of the model's typical output length.
_VERDICT_TOKEN_STATS = OutputTokenStats(60, 150, 500)
_REASONING_VERDICT_TOKEN_STATS = OutputTokenStats(200, 900, 4000)
_DEFAULT_LIMITS: Mapping[Billing, int] = {**DEFAULT_LIMITS, "key": 4}
_CALL_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.05
# Every later call would fail the same way.
_FATAL_ERROR_KINDS = ("auth", "billing")
_MAX_CONSECUTIVE_FAILURES = 8


@dataclass(frozen=True)
class JudgeRequest:
    """One cell, with its replies in one order."""

    tree: Tree
    cell: Cell
    replies: Sequence[Reply]
    rubric: str

    @property
    def subject(self) -> str:
        """A hash that identifies the request. Replies are immutable, so their ids represent their content."""
        inputs = self.rubric, self.cell.expected, *self.cell.alternatives, [reply.id for reply in self.replies]
        return sha256(orjson.dumps(inputs)).hexdigest()[:32]

    def find_reusable_call(self, judge: str) -> Reply | None:
        subject = self.subject
        calls = (call for call in self.tree.get_calls(self.cell.id) if (call.model, call.subject) == (judge, subject))
        return next(
            (call for call in calls if _is_gradable(call) and parse_judge_scores(call.text, self.replies)), None
        )

    def build_request(self, store: Store, model: Model) -> Request:
        blobs = store.blobs.get(
            {digest for reply in self.replies for digest in build_history(self.tree, reply).digests}
        )
        judge_prompt = build_judge_prompt(self.tree, self.cell, self.replies, self.rubric, blobs)
        adapted = adapt_history(
            [UserMessage(parts=(*self.cell.attachments, Text(text=judge_prompt.text)))], model, blobs
        )
        return Request(model, adapted.messages, system=judge_prompt.system, media=adapted.media)

    def estimate_input_tokens(self, store: Store, model: Model, history_sizes: HistorySizeCache) -> int:
        """Estimate the request's size for `model`. `history_sizes` avoids formatting a long history for every cell."""
        first_steps = [self.tree.get_steps(reply)[0] for reply in self.replies]
        tree = self.tree.copy_with(
            replies=[first_step.copy_with(follows=None) for first_step in first_steps if first_step.follows]
        )
        without_history = JudgeRequest(tree, self.cell, [tree.replies[reply.id] for reply in self.replies], self.rubric)
        end_ids = [first_step.follows for first_step in first_steps]
        # A history that all the replies share is sent once.
        history_tokens = sum(map(history_sizes.get_thread_size, end_ids[:1] if len(set(end_ids)) == 1 else end_ids))
        return estimate_request_tokens(without_history.build_request(store, model)) + history_tokens


@dataclass(frozen=True)
class JudgeProblem:
    notebook: str
    cell: str
    message: str

    @classmethod
    def from_cell(cls, cell: Cell, reason: str) -> JudgeProblem:
        return cls(cell.notebook, cell.id, prefix_message(f"“{truncate_line(cell.text, 60)}”: ", reason))


@dataclass
class JudgePlan:
    judge: Model
    # Each cell in both orders.
    request_pairs: list[tuple[JudgeRequest, JudgeRequest]] = field(default_factory=list)
    # One for each call that has to be made.
    quotes: list[Quote] = field(default_factory=list)
    # The quote for either of a cell's calls, by the cell's id.
    quotes_by_cell: dict[str, Quote] = field(default_factory=dict)
    already_judged: int = 0
    skipped: list[JudgeProblem] = field(default_factory=list)
    includes_judge_replies: bool = False

    def __str__(self) -> str:
        text = "Nothing to judge."
        if self.request_pairs:
            calls = f"{format_count(len(self.quotes), 'call')}, {format_total_quote(self.quotes)}"
            text = f"{format_count(len(self.request_pairs), 'cell')} to judge in both orders: {calls}."
        if self.already_judged:
            text += f" {format_count(self.already_judged, 'cell')} already judged against this rubric."
        elif not self.request_pairs and not self.skipped:
            text += " No cell has two finished replies."
        return text

    @property
    def warning(self) -> str:
        text = f"{self.judge.ref} wrote some of these replies, and models tend to favour their own."
        return text if self.includes_judge_replies else ""


def build_judge_plan(store: Store, budget: BudgetService, scope: Scope, judge: Model, rubric: str | None) -> JudgePlan:
    plan = JudgePlan(judge)
    output_token_stats = {judge.ref: _REASONING_VERDICT_TOKEN_STATS if judge.reasoning else _VERDICT_TOKEN_STATS}
    history_sizes = lru_cache(maxsize=1)(lambda tree: HistorySizeCache(tree, partial(_count_transcript_tokens, store)))
    for first in _iter_judge_requests(store, scope, rubric):
        request_pair = first, replace(first, replies=first.replies[::-1])
        reusable_ids = [call.id for request in request_pair if (call := request.find_reusable_call(judge.ref))]
        verdict = first.tree.get_latest_verdict(first.cell.id, judge.ref)
        if verdict and len(reusable_ids) == len(request_pair) and list(verdict.calls) == reusable_ids:
            plan.already_judged += 1
            continue
        tokens = first.estimate_input_tokens(store, judge, history_sizes(first.tree))
        if skip_reason := _get_skip_reason(first.cell, judge, tokens):
            plan.skipped.append(JudgeProblem.from_cell(first.cell, skip_reason))
            continue
        plan.request_pairs.append(request_pair)
        quote = plan.quotes_by_cell[first.cell.id] = budget.estimate_cost(judge, tokens, None, output_token_stats)
        plan.quotes += [quote] * (len(request_pair) - len(reusable_ids))
        plan.includes_judge_replies |= any(reply.model.partition("/")[2] == judge.id for reply in first.replies)
    return plan


def _iter_judge_requests(store: Store, scope: Scope, rubric: str | None) -> Iterator[JudgeRequest]:
    cell_counts = store.reviews.count_comparable_cells(scope)
    if len(cell_counts) > 1 and (cell_count := sum(cell_counts.values())) > MAX_CELLS:
        raise InputError(
            f"These notebooks have {cell_count:,} cells to compare, and a judge takes at most {MAX_CELLS:,} "
            "from several at once. Choose one notebook, or a tag."
        )
    for tree in map(store.get_tree, cell_counts):
        effective_rubric = (tree.notebook.rubric if rubric is None else rubric).strip() or DEFAULT_RUBRIC
        for cell in list_cells_in_scope(tree, scope):
            is_running = any(reply.status == "running" for reply in tree.get_answers(cell.id))
            if not is_running and len(replies := list(filter(_is_gradable, tree.get_candidates(cell.id)))) > 1:
                yield JudgeRequest(tree, cell, shuffle_replies(cell.id, replies), effective_rubric)


def _is_gradable(reply: Reply) -> bool:
    return reply.status == "complete" and not reply.is_cut_by_budget


def _count_transcript_tokens(store: Store, message: Message) -> int:
    return estimate_text_tokens(
        build_transcript([message], store.blobs.get(collect_digests(iter_attachments([message]))))
    )


def _get_skip_reason(cell: Cell, judge: Model, tokens: int) -> str | None:
    if not judge.images and any(isinstance(file, Image) for file in cell.attachments):
        return f"it has an image, which {judge.ref} cannot see. Choose a judge that reads images."
    if tokens + _VERDICT_TOKEN_STATS.p90 > judge.context_window:
        size_text = f"about {tokens:,} tokens, and {_VERDICT_TOKEN_STATS.p90:,} for the verdict,"
        return f"{size_text} do not fit a window of {judge.context_window:,}. Choose a larger judge."
    return None


@dataclass
class JudgeReport:
    judge: str
    verdicts: int = 0
    # Verdicts that depended on the order of the replies, and so are ties.
    flipped: int = 0
    already_judged: int = 0
    # Cells that were not processed, after a cancellation or a fatal error.
    not_reached: int = 0
    problems: list[JudgeProblem] = field(default_factory=list)
    cost: CostTotal = field(default_factory=CostTotal)

    def __str__(self) -> str:
        counts = {
            "tied because the order changed the verdict": self.flipped,
            "already judged": self.already_judged,
            "without a verdict": len(self.problems),
            "not reached": self.not_reached,
        }
        details = "".join(f", {count:,} {label}" for label, count in counts.items() if count)
        cost = f"{format_count(self.cost.calls, 'call')} cost {format_total(self.cost)}."
        return f"{format_count(self.verdicts, 'model-labelled verdict')} from {self.judge}{details}. {cost}"


class _SpendingLimitError(Exception):
    """A spending limit refused or truncated a call."""


class JudgeRunner:
    def __init__(self, services: RunDependencies, plan: JudgePlan, job: Job[JudgeReport]) -> None:
        self._store, self._plan, self._job = services.store, plan, job
        self._executor = CallExecutor(services, CancelScope(inf), _CALL_TIMEOUT_SECONDS)
        self._report = JudgeReport(plan.judge.ref, already_judged=plan.already_judged, problems=[*plan.skipped])
        self._limiter, self._breaker = services.concurrency_limiter, CircuitBreaker(_MAX_CONSECUTIVE_FAILURES)
        self._worker_count = get_connection_limit(services.connections, plan.judge.connection, _DEFAULT_LIMITS)
        self._cost_tracker = CostTracker(plan.quotes)
        self._started_call_count = 0

    async def run(self) -> JudgeReport:
        self._job.total = len(self._plan.request_pairs)
        request_pairs = iter(self._plan.request_pairs)
        workers = [asyncio.create_task(self._run_worker(request_pairs)) for _ in range(self._worker_count)]
        while (await asyncio.wait(workers, timeout=_POLL_SECONDS))[1]:
            if self._job.stopped.is_set():
                self._executor.cancel_scope.stop()
            elif self._job.cancelled.is_set():
                self._executor.cancel_scope.drain()
        await asyncio.gather(*workers)
        self._report.not_reached = self._job.total - self._job.done
        self._report.cost = CostTotal.from_costs(call.cost for call in self._executor.finished_calls)
        return self._report

    async def _run_worker(self, request_pairs: Iterator[tuple[JudgeRequest, JudgeRequest]]) -> None:
        while not self._breaker.is_open and (request_pair := next(request_pairs, None)):
            try:
                reason = await self._judge_cell(request_pair)
            except CallCancelledError:
                return
            except _SpendingLimitError as error:
                # This is not a failure of the judge or the cell, which a later run processes.
                if not self._breaker.is_open:
                    self._job.done += 1
                    self._report.problems.append(JudgeProblem.from_cell(request_pair[0].cell, str(error)))
                self._breaker.is_open = True
                return
            except InputError as error:
                # The cell's notebook was deleted or erased after planning, which does not affect other cells.
                reason = str(error)
            else:
                self._breaker.record_result(failed=bool(reason))
            self._job.done += 1
            if reason:
                self._job.failed += 1
                self._report.problems.append(JudgeProblem.from_cell(request_pair[0].cell, reason))

    async def _judge_cell(self, request_pair: tuple[JudgeRequest, JudgeRequest]) -> str | None:
        """Judge one cell in both orders and save the verdict. Return an error message if there is none."""
        calls, score_sets = [], []
        for request in request_pair:
            call = request.find_reusable_call(self._plan.judge.ref) or await self._send_within_limit(request)
            if call.error and call.error.kind == "limit":
                raise _SpendingLimitError(call.error.hinted_message)
            if call.error:
                self._breaker.is_open |= call.error.kind in _FATAL_ERROR_KINDS
                return call.error.hinted_message
            if (score_set := parse_judge_scores(call.text, request.replies)) is None:
                text = truncate_line(call.text, 160) or "nothing"
                return f"the verdict is unreadable. Judge again, or choose another judge. It said: {text}"
            calls.append(call)
            score_sets.append(score_set)
        vote = build_verdict(calls, *score_sets)
        if current_verdict := request_pair[0].tree.get_latest_verdict(vote.cell, vote.judge):
            # A verdict replaces an earlier one only if `voter` is equal.
            vote = vote.copy_with(voter=current_verdict.voter)
        await asyncio.to_thread(self._store.save_feedback, vote.notebook, [vote])
        self._report.verdicts += 1
        self._report.flipped += vote.flipped
        return None

    async def _send_within_limit(self, judge_request: JudgeRequest) -> Reply:
        """Wait until the job is not paused and the connection is below its concurrency limit, then make the call."""
        limits = {self._plan.judge.connection.name: self._worker_count}
        while self._job.paused or not self._limiter.try_acquire(limits):
            self._job.note = "" if self._job.paused or self._job.in_flight_count else WAITING_NOTE
            await self._executor.cancel_scope.sleep(_POLL_SECONDS)
        self._job.note = ""
        try:
            return await self._send_request(judge_request)
        finally:
            self._limiter.release(limits)

    async def _send_request(self, judge_request: JudgeRequest) -> Reply:
        judge, cell = self._plan.judge, judge_request.cell
        tree = await asyncio.to_thread(self._store.get_tree, cell.notebook)
        if tree.notebook.deleted and not judge_request.tree.notebook.deleted:
            raise InputError("its notebook has been deleted. Restore it, then judge again.")
        request = await asyncio.to_thread(judge_request.build_request, self._store, judge)
        if self._job.cancelled.is_set():
            raise CallCancelledError
        call = Reply(
            notebook=cell.notebook,
            cell=cell.id,
            lane="judge",
            purpose="judge",
            subject=judge_request.subject,
            model=judge.ref,
        )
        self._started_call_count += 1
        self._job.in_flight_count += 1
        try:
            call = await self._executor.run_auxiliary_call(call, request)
        finally:
            self._job.in_flight_count -= 1
        self._cost_tracker.record_call(self._plan.quotes_by_cell[cell.id], call.counted_usd)
        has_pending_calls = self._started_call_count < len(self._plan.quotes)
        self._job.check_projection(
            CostProjection.from_trackers([self._cost_tracker]), has_pending_calls=has_pending_calls
        )
        return call


@dataclass(frozen=True)
class JudgeAgreement:
    same: int
    # Cells where one side's tie includes a reply that the other side chose.
    overlapping: int
    opposed: int
    # The fraction of cells with identical choices. None if there are no cells.
    rate: IntervalEstimate | None

    @classmethod
    def from_pairs(cls, pairs: Sequence[VerdictPair]) -> Self:
        if not pairs:
            return cls(0, 0, 0, None)
        from branchbook.core.statistics.intervals import estimate_proportion

        kinds = [
            "same" if person_best == judge_best else "overlapping" if person_best & judge_best else "opposed"
            for person_best, judge_best, _ in pairs
        ]
        rate = estimate_proportion([kind == "same" for kind in kinds], (pair.cluster for pair in pairs))
        return cls(kinds.count("same"), kinds.count("overlapping"), kinds.count("opposed"), rate)

    @property
    def cell_count(self) -> int:
        return self.same + self.overlapping + self.opposed

    def __str__(self) -> str:
        if (rate := self.rate) is None:
            return "No person has voted on the cells that it judged, so its agreement with people is unknown."
        text = f"It agrees with people on {self.same:,} of {format_count(self.cell_count, 'cell')}: {rate.as_percent}."
        if self.same < self.cell_count:
            text += f" {self.overlapping:,} partly agree, and {self.opposed:,} disagree."
        return text
