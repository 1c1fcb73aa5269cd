"""Quotes and results as text, tables and JSON, shared by the pages and the command line."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from branchbook.core.base_model import Json
from branchbook.core.cost import CostTotal
from branchbook.core.experiment import ProgressCounts
from branchbook.core.formatting import (
    UNKNOWN,
    format_count,
    format_duration,
    format_number,
    format_settings,
    format_total,
    format_usd,
    truncate_line,
)
from branchbook.core.hints import HintedText
from branchbook.core.notebook import Lane
from branchbook.experiments.cost_estimate import ExperimentQuote
from branchbook.experiments.results import MEASURES, MIN_SAMPLES_FOR_P95, AnswerSet, ExperimentResults, LaneResult

MEASURE_NAMES = dict(zip(MEASURES, ("first token", "first answer token", "tokens a second", "cost"), strict=True))
_FORMATTERS: dict[str, Callable[[float], str]] = {"tokens_per_second": format_number, "cost_usd": format_usd}
_MAX_ERROR_LENGTH = 300
# Adaptations of a history differ on each turn. Those of settings are the most frequent.
_MAX_ADAPTATIONS = 6


@dataclass(frozen=True)
class FormattedTable:
    # A heading that starts with ">" is aligned right.
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def format_measure(measure: str, value: float | None) -> str:
    return UNKNOWN if value is None else _FORMATTERS.get(measure, format_duration)(value)


def format_lane_name(lane: Lane) -> str:
    return f"{lane.model} ({settings})" if (settings := format_settings(lane.settings)) else lane.model


def build_quote_table(experiment_quote: ExperimentQuote) -> FormattedTable:
    basis_labels = {"past replies": "its past replies", "assumed length": "an assumption"}
    rows = [
        (
            *(
                format_lane_name(lane_quote.lane),
                format_number(lane_quote.call_count),
                f"≈{format_number(lane_quote.input_tokens)}",
                str(lane_quote.concurrency),
            ),
            *(str(lane_quote.quote), basis_labels.get(lane_quote.quote.basis, "")),
        )
        for lane_quote in experiment_quote.lanes
    ]
    headings = "model", ">calls", ">prompt tokens", ">at once", ">cost"
    if any(basis for *_, basis in rows):
        return FormattedTable((*headings, "reply length from"), rows)
    return FormattedTable(headings, [row[:-1] for row in rows])


def build_totals_table(results: ExperimentResults) -> FormattedTable:
    headings = [
        "model",
        ">answered",
        ">failed calls",
        ">median first token",
        ">median tok/s",
        ">tokens in",
        ">tokens out",
    ]
    if results.experiment.kind != "replay":
        rows = [[*_format_lane_metrics(lane), _format_cost(lane.answers, lane.spent)] for lane in results.lanes]
        return FormattedTable([*headings, ">spent"], rows)
    original, turn_count = results.original, len(results.experiment.cells)
    models = ", ".join(dict.fromkeys(steps[-1].model for steps in original.steps))
    name = f"Original: {truncate_line(models, 80) or 'no replies'}"
    rows = [
        [
            name,
            f"{len(original):,} of {turn_count:,}",
            "",
            *_format_metrics(original),
            _format_cost(original, original.cost),
            "",
        ]
    ]
    for lane in results.lanes:
        ratio = results.compute_cost_ratio(lane)
        ratio_text = UNKNOWN if ratio is None else f"{float(f'{ratio:.3g}'):,g}×"
        rows.append([*_format_lane_metrics(lane), _format_cost(lane.answers, lane.answers.cost), ratio_text])
    return FormattedTable([*headings, ">conversation cost", ">against original"], rows)


def build_statistics_table(results: ExperimentResults) -> FormattedTable:
    rows = []
    for measure, name in MEASURE_NAMES.items():
        for index, lane in enumerate(results.lanes):
            summary = lane.answers.spread(measure)
            values = (summary.median, summary.p95, summary.min, summary.max, summary.stdev)
            formatted_values = [format_measure(measure, value) for value in values]
            rows.append(
                ("" if index else name, format_lane_name(lane.lane), format_number(summary.count), *formatted_values)
            )
    return FormattedTable(("measure", "model", ">n", ">median", ">p95", ">least", ">most", ">std dev"), rows)


def format_progress(progress: ProgressCounts) -> str:
    other_counts = (
        ("running", progress.running),
        ("to ask", progress.waiting),
        ("failed", progress.failed),
        ("held up", progress.blocked),
    )
    return ", ".join(
        [
            f"{progress.done:,} of {progress.total:,} answered",
            *(f"{count:,} {label}" for label, count in other_counts if count),
        ]
    )


def format_retry_label(results: ExperimentResults) -> str:
    """Return the object of a verb, such as "the 2 failed calls again", for retrying the failures in `results`."""
    billing_warning = ", which may pay twice" if results.may_pay_twice else ""
    return f"the {format_count(results.progress.failed, 'failed call')} again{billing_warning}"


def list_problems(results: ExperimentResults) -> list[str]:
    """Return the reasons for missing answers in `results`: each lane's last error of each kind."""
    messages: list[str] = []
    for lane in results.lanes:
        unfinished = [
            trial_state.reply
            for trial_state in lane.trial_states
            if trial_state.reply and trial_state.status not in ("done", "running")
        ]
        errors = {reply.error.kind: reply.error for reply in unfinished if reply.error}
        messages += [
            HintedText(f"{lane.lane.model}: {truncate_line(error.message, _MAX_ERROR_LENGTH)}", error.hint)
            for error in errors.values()
        ]
        if truncated_count := sum(reply.is_cut_by_budget for reply in unfinished):
            messages.append(
                HintedText(
                    f"{lane.lane.model}: a spending limit truncated {format_count(truncated_count, 'call')}, "
                    "counted as neither answered nor failed. Resuming asks again once the limit has room.",
                    "spending_limit",
                )
            )
        if interrupted_count := sum(
            trial_state.status == "failed" and not trial_state.reply.error
            for trial_state in lane.trial_states
            if trial_state.reply
        ):
            messages.append(
                f"{lane.lane.model}: {format_count(interrupted_count, 'call')} ended midway, and may have been billed."
            )
    return list(dict.fromkeys(messages))


def list_notes(results: ExperimentResults) -> list[str]:
    """Return the caveats that affect how the metrics in `results` are interpreted."""
    messages, is_repeat = [*results.experiment.request_notes], results.experiment.kind == "repeat"
    counts = (lane.answers.spread(measure).count for lane in results.lanes for measure in MEASURES)
    if is_repeat and any(0 < count < MIN_SAMPLES_FOR_P95 for count in counts):
        messages.append(f"Too few repeats for a p95 where n is under {MIN_SAMPLES_FOR_P95}.")
    for lane in results.lanes:
        model, steps = lane.lane.model, lane.answers.steps
        adaptations = Counter(adaptation for first_step, *_ in steps for adaptation in first_step.adaptations)
        for adaptation, count in adaptations.most_common(_MAX_ADAPTATIONS):
            messages.append(f"{model}, in {format_count(count, 'request')}: {adaptation}.")
        if lane.failures:
            causes = ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in lane.failures.items())
            messages.append(f"{model}: calls that did not finish are left out of the timings ({causes}).")
        if is_repeat and (
            cached_count := sum(
                bool(first_step.usage and first_step.usage.cache_read_tokens) for first_step, *_ in steps
            )
        ):
            messages.append(
                f"{model}: {cached_count:,} of {len(steps):,} read the prompt from a cache, which lowers their cost."
            )
        if cut_count := lane.cut_by_budget_count:
            messages.append(
                f"{model}: the amount spent includes {format_count(cut_count, 'call')} that a limit truncated."
            )
        if pending_tool_call_count := sum(bool(last_step.pending_calls) for *_, last_step in steps):
            messages.append(
                f"{model}: {format_count(pending_tool_call_count, 'answer')} ended in a tool call that got no result."
            )
        if results.experiment.kind == "replay" and lane.spent.usd > lane.answers.cost.usd:
            messages.append(f"{model}: with the calls that did not finish, {format_total(lane.spent)} was spent.")
    return messages


def serialize_results(results: ExperimentResults) -> Json:
    """Return the JSON fields of `results` other than `notebook` and `replies`."""
    document = {
        "experiment": results.experiment.id,
        "kind": results.experiment.kind,
        "progress": results.progress.model_dump(),
        "statistics": [
            {
                "model": lane.lane.model,
                **_serialize_answers(lane.answers),
                "failed": lane.failures.total(),
                "failures": dict(lane.failures),
                "cut_by_budget": lane.cut_by_budget_count,
                "spent": _serialize_total(lane.spent),
                "against_original": None if (ratio := results.compute_cost_ratio(lane)) is None else float(ratio),
            }
            for lane in results.lanes
        ],
        "notes": [*list_problems(results), *list_notes(results)],
    }
    if results.experiment.kind == "replay":
        document["original"] = {
            "replies": [*results.experiment.originals.values()],
            **_serialize_answers(results.original),
        }
    return document


def _format_lane_metrics(lane: LaneResult) -> list[str]:
    answered = f"{lane.progress.done:,} of {lane.progress.total:,}"
    return [format_lane_name(lane.lane), answered, format_number(lane.failures.total()), *_format_metrics(lane.answers)]


def _format_metrics(answers: AnswerSet) -> list[str]:
    medians = [format_measure(measure, answers.spread(measure).median) for measure in ("ttft_ms", "tokens_per_second")]
    return [
        *medians,
        format_number(answers.sum_tokens("input_tokens")),
        format_number(answers.sum_tokens("output_tokens")),
    ]


def _format_cost(answers: AnswerSet, total: CostTotal) -> str:
    sources = {call.cost.source for call in answers.calls}
    if not total.usd and not total.unknown and sources in ({"free"}, {"plan"}):
        return "free" if "free" in sources else "in plan"
    return format_total(total) if total.calls else UNKNOWN


def _serialize_answers(answers: AnswerSet) -> Json:
    return {
        "complete": len(answers),
        **{measure: asdict(answers.spread(measure)) for measure in MEASURES},
        **{field_name: answers.sum_tokens(field_name) for field_name in ("input_tokens", "output_tokens")},
        "total": _serialize_total(answers.cost),
    }


def _serialize_total(total: CostTotal) -> Json:
    usd = None if not total.calls or (total.unknown and not total.usd) else float(total.usd)
    return {"usd": usd, "calls": total.calls, "estimated": total.estimated, "unpriced": total.unknown}
