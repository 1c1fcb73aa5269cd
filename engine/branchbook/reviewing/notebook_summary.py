"""A notebook in one table: for each model, its votes, latency, tokens and cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from branchbook.core.cost import CostTotal
from branchbook.core.feedback import Contender, Vote
from branchbook.core.formatting import UNKNOWN, format_cost, format_count, format_duration, format_number, format_total
from branchbook.core.reply import Reply, sum_total_ms
from branchbook.core.statistics.percentiles import compute_median, list_timed_replies
from branchbook.core.tree import Tree, select_valid_votes
from branchbook.core.usage import Usage


@dataclass(frozen=True)
class SummaryRow:
    model: str
    # The same model with other settings is another contender.
    settings: str
    values: list[str]


@dataclass(frozen=True)
class NotebookSummary:
    headings: list[str]
    rows: list[SummaryRow]
    notes: list[str]


def summarize_notebook(tree: Tree, *, costs: bool = True) -> NotebookSummary:
    """Summarise every branch and attempt of `tree`. If `costs` is false, costs are omitted."""
    calls: dict[Contender, list[Reply]] = defaultdict(list)
    auxiliary_calls = []
    for reply in tree.replies.values():
        # A failed attempt that may have been billed is attributed to the answer that it belongs to.
        owner = tree.replies.get(reply.subject or "") if reply.purpose == "retry" else reply
        if owner and owner.purpose == "answer":
            calls[tree.get_contender(owner)].append(reply)
        else:
            auxiliary_calls.append(reply)
    final_reply_ids = {
        reply.id for cell in tree.cells for column in tree.get_columns(cell) for reply in column.attempts
    }
    timed_ids = {reply.id for cell in tree.cells for reply in list_timed_replies(tree, cell)}
    valid_votes = select_valid_votes(tree, tree.votes.values())
    human_votes, judge_votes = (
        [vote for vote in valid_votes if not vote.judge],
        [vote for vote in valid_votes if vote.judge],
    )

    def format_metrics(contender_calls: Sequence[Reply]) -> dict[str, str]:
        sent_ids = {reply.id for reply in contender_calls if reply.was_sent}
        sent_count, answered_count = (
            len(sent_ids & final_reply_ids),
            sum(reply.id in final_reply_ids and reply.status == "complete" for reply in contender_calls),
        )
        timed_steps = [tree.get_same_model_steps(reply) for reply in contender_calls if reply.id in timed_ids]
        usages = [reply.usage or Usage() for reply in contender_calls if reply.usage or not _was_never_run(reply)]
        return {
            "Votes won": _format_wins(sent_ids, human_votes),
            **({"Judges (model-labelled)": _format_wins(sent_ids, judge_votes)} if judge_votes else {}),
            "Replies": f"{answered_count:,} of {sent_count:,}"
            if answered_count < sent_count
            else f"{answered_count:,}",
            "First token": format_duration(compute_median(steps[-1].timing.ttft_ms for steps in timed_steps)),
            "Whole reply": format_duration(compute_median(map(sum_total_ms, timed_steps))),
            "Tok/s": format_number(compute_median(steps[-1].tokens_per_second for steps in timed_steps)),
            "Tokens in": _format_token_sum([usage.input_tokens for usage in usages]),
            "Tokens out": _format_token_sum([usage.output_tokens for usage in usages]),
            **({"Cost": _format_total_cost(contender_calls)} if costs else {}),
        }

    notes = [
        "Times and speed are medians of complete replies, and a whole reply includes its tool steps. "
        "The rest are sums over every branch and attempt."
    ]
    if human_votes:
        voters = format_count(len({vote.voter for vote in human_votes}), "person", "people")
        votes, blind_count = (
            f"{format_count(len(human_votes), 'vote')} by {voters}",
            sum(vote.blind for vote in human_votes),
        )
        notes.append(f"{votes}, {blind_count:,} of them blind." if blind_count else f"{votes}.")
    if costs and auxiliary_calls:
        notes.append(f"Judging, summaries and image descriptions add {_format_total_cost(auxiliary_calls)}.")
    if costs:
        notes.append(f"In all: {_format_total_cost(list(tree.replies.values()))}.")
    return NotebookSummary(
        list(format_metrics([])),
        [SummaryRow(*key, list(format_metrics(contender_calls).values())) for key, contender_calls in calls.items()],
        notes,
    )


def _was_never_run(reply: Reply) -> bool:
    return reply.cost.source == "unbilled" or bool(reply.error and reply.error.status and not reply.parts)


def _format_wins(replies: set[str], votes: Sequence[Vote]) -> str:
    relevant_votes = [vote for vote in votes if not replies.isdisjoint(vote.among)]
    if not relevant_votes:
        return UNKNOWN
    best_votes = [vote for vote in relevant_votes if not replies.isdisjoint(vote.best)]
    win_count = sum(replies.issuperset(vote.best) for vote in best_votes)
    wins_text, tie_count = f"{win_count:,} of {len(relevant_votes):,}", len(best_votes) - win_count
    return f"{wins_text}, {format_count(tie_count, 'tie')}" if tie_count else wins_text


def _format_token_sum(counts: Sequence[int | None]) -> str:
    known_counts = [count for count in counts if count is not None]
    if not known_counts:
        return UNKNOWN
    return ("≥" if len(known_counts) < len(counts) else "") + format_number(sum(known_counts))


def _format_total_cost(replies: Sequence[Reply]) -> str:
    """If all calls were free, or all in a plan, return that label in place of $0."""
    costs = [reply.cost for reply in replies if reply.cost.source != "unbilled"] or [reply.cost for reply in replies]
    if {cost.source for cost in costs} in ({"plan"}, {"free"}, {"unbilled"}):
        return format_cost(costs[0])
    paid_text, plan_call_count = format_total(CostTotal.from_costs(costs)), sum(cost.source == "plan" for cost in costs)
    return f"{paid_text} and {format_count(plan_call_count, 'call')} in plan" if plan_call_count else paid_text
