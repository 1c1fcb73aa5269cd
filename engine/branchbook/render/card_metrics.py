"""The four metrics at the top of every card."""

from collections.abc import Sequence

from markupsafe import Markup

from branchbook.core.cost import Cost, CostTotal
from branchbook.core.formatting import UNKNOWN, format_cost, format_duration, format_number, format_usd
from branchbook.core.reply import Reply, ReplyProgress, add_step_totals
from branchbook.core.usage import Usage
from branchbook.render.renderer import render_element

_COST_SOURCES = {
    "reported": "Reported by the provider",
    "computed": "Computed from rates",
    "estimated": "Estimated, because a count or a rate is not known",
    "plan": "Included in a plan",
    "free": "Ran on your own computer",
    "unbilled": "The request was not sent, or was turned away before any work",
    "unknown": "No price or no token counts are known. Prices can be set on the Models page",
}
_METRIC_TEMPLATE = Markup('<div title="{}"><dt>{}</dt><dd>{}</dd></div>')


def has_metrics(reply: Reply) -> bool:
    """Return False for an imported `reply` with no metrics, whose card would show only dashes."""
    return not reply.is_foreign or bool(reply.usage or reply.cost.usd or reply.timing.total_ms)


def render_card_metrics(reply: Reply, progress: ReplyProgress | None, earlier_steps: Sequence[Reply] = ()) -> Markup:
    """Tokens and cost include the `earlier_steps` steps of a tool loop. Times are those of `reply` alone."""
    timing, total = reply.timing, add_step_totals(reply, earlier_steps)
    ttft_text, speed = format_duration(timing.ttft_ms), format_number(reply.tokens_per_second)
    usage = total.usage or Usage()
    tokens = f"{format_number(usage.input_tokens)} → {format_number(usage.output_tokens)}"
    cost, cost_label = format_cost(total.cost).removeprefix("cost "), _get_cost_label(total.cost)
    if total.cost.source == "unknown" and (
        known_usd := CostTotal.from_costs(step.cost for step in (*earlier_steps, reply)).usd
    ):
        cost = "≥" + format_usd(known_usd)
    if reply.status == "running":
        cost, cost_label = "…", "cost"
    if progress and progress.elapsed_ms is not None:
        if timing.ttft_ms is None:
            ttft_text = f"{progress.elapsed_ms / 1000:.1f} s…"
        else:
            generation_ms = progress.elapsed_ms - timing.ttft_ms
            speed = (
                "≈" + format_number(progress.output_tokens * 1000 / generation_ms) if generation_ms > 250 else UNKNOWN
            )
            output_tokens = progress.output_tokens + sum(
                step.usage.output_tokens or 0 for step in earlier_steps if step.usage
            )
            tokens = f"{format_number(usage.input_tokens)} → ≈{format_number(output_tokens)}"
    timing_tooltip = (
        f"First answer token: {format_duration(timing.first_answer_ms)}. Whole call: {format_duration(timing.total_ms)}"
    )
    tokens_label = "tokens in → out"
    if earlier_steps:
        timing_tooltip, tokens_label = f"In the last step. {timing_tooltip}", f"tokens, {len(earlier_steps) + 1} steps"
    rates = total.cost.rates
    return render_element(
        "dl",
        "bb-figures",
        _METRIC_TEMPLATE.format(timing_tooltip, "first token", ttft_text),
        _METRIC_TEMPLATE.format("Tokens a second, without the wait for the first", "tok/s", speed),
        _METRIC_TEMPLATE.format(_format_token_buckets(usage), tokens_label, tokens),
        _METRIC_TEMPLATE.format(
            _COST_SOURCES[total.cost.source] + (f" ({rates.source})" if rates and rates.source else ""),
            cost_label,
            cost,
        ),
    )


def _get_cost_label(cost: Cost) -> str:
    return cost.source if cost.source in ("reported", "computed", "estimated") else "cost"


def _format_token_buckets(usage: Usage) -> str:
    buckets = {
        "Fresh input": usage.uncached_tokens,
        "Cache read": usage.cache_read_tokens,
        "Cache write": usage.cache_write_tokens,
        "Reasoning": usage.reasoning_tokens,
        "Answer": usage.answer_tokens,
    }
    lines = [f"{name}: {count:,}" for name, count in buckets.items() if count is not None]
    return "\n".join(lines) or "The provider reported no token counts"
