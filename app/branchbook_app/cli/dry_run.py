"""`branchbook ask --dry-run`."""

from collections.abc import Sequence

from branchbook.core.base_model import Json
from branchbook.core.cost_estimate import Quote, format_total_quote, sum_quotes
from branchbook.runs.dry_run import CHECK_HEADINGS, LaneCheck, collect_estimates
from branchbook_app.cli.output import print_json, print_message, print_table
from branchbook_app.components.advice import add_command_advice


def report_dry_run(checks: Sequence[LaneCheck], notebook: str | None, as_json: bool) -> int:
    if as_json:
        total = serialize_total_quote(collect_estimates(checks))
        print_json({"notebook": notebook, "replies": [], "lanes": list(map(_serialize_check, checks)), "quote": total})
    else:
        print_table(("model", *CHECK_HEADINGS), [(check.lane.model, *check.format_row()) for check in checks])
        for check in checks:
            if check.problem:
                print_message(f"{check.lane.model}: {add_command_advice(check.problem)}", fg="red")
            for adaptation in filter(None, (check.routing_reason, *check.adaptations)):
                print_message(f"{check.lane.model}: {adaptation}")
        print_message(f"In all: {format_total_quote(collect_estimates(checks))}. Nothing was sent.")
    return int(any(check.problem for check in checks))


def _serialize_check(check: LaneCheck) -> Json:
    model = check.model
    metadata_fields = {"images", "pdfs", "tools", "reasoning", "efforts", "context_window", "window_source"}
    return {
        "model": check.lane.model,
        "known": bool(model and model.known),
        "protocol": model and model.connection.protocol,
        "has_key": check.has_key,
        **(model.model_dump(mode="json", include=metadata_fields) if model else {}),
        "estimated_input_tokens": check.input_tokens,
        "adaptations": list(check.adaptations),
        "quote": check.quote and serialize_quote(check.quote),
        "problem": check.problem,
    }


def serialize_total_quote(quotes: Sequence[Quote]) -> Json:
    """Sum the priced `quotes`. The bounds are None if only unpriced lanes could cost anything."""
    low, high, unpriced_count = sum_quotes(quotes)
    low_usd, high_usd = (None, None) if unpriced_count and not high else (float(low), float(high))
    return {"low_usd": low_usd, "high_usd": high_usd, "unpriced_lanes": unpriced_count}


def serialize_quote(quote: Quote) -> Json:
    bounds = {"low_usd": quote.low, "high_usd": quote.high}
    return {name: None if usd is None else float(usd) for name, usd in bounds.items()} | {"basis": quote.basis}
