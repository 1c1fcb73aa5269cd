"""`branchbook costs`, and the tables that it prints."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from branchbook import InputError, Workspace
from branchbook.core.base_model import Json
from branchbook.core.cost import Cost
from branchbook.core.formatting import format_cost, format_count, format_duration, format_number, truncate_line
from branchbook.core.queries import SORT_COLUMNS, CallRow, CostAggregate, ModelPerformance
from branchbook.core.statistics.estimates import format_percent
from branchbook.costs.filters import PURPOSES, SOURCES, STATUSES
from branchbook.costs.formatting import (
    TOKEN_LABELS,
    format_amount,
    format_cache_saving,
    format_cost_sources,
    format_saving_note,
)
from branchbook.costs.report import (
    GROUPINGS,
    CostReport,
    MonthlySpend,
    build_group_record,
    build_performance_record,
    to_record,
)
from branchbook_app.cli.job_progress import wait_for_job
from branchbook_app.cli.options import build_choice_type, parse_fraction
from branchbook_app.cli.output import json_option, print_json, print_message, print_table
from branchbook_app.components.advice import add_command_advice

if TYPE_CHECKING:
    from branchbook.costs.projection import MonthlyProjection


@click.command("costs")
@click.option("--since", metavar="DAY", help="From this day, written 2027-01-31.")
@click.option("--until", metavar="DAY", help="To the end of this day.")
@click.option(
    "-m", "--model", "models", multiple=True, metavar="MODEL", help="Only this model. Each filter may be repeated."
)
@click.option("--connection", "connections", multiple=True, metavar="NAME", help="Only this connection.")
@click.option("--notebook", "notebooks", multiple=True, metavar="NOTEBOOK", help="Only this notebook.")
@click.option(
    "--purpose", "purposes", multiple=True, type=build_choice_type(PURPOSES), help="Only calls made for this."
)
@click.option("--status", "statuses", multiple=True, type=build_choice_type(STATUSES), help="Only calls that ended so.")
@click.option("--source", "sources", multiple=True, type=build_choice_type(SOURCES), help="Only costs of this kind.")
@click.option("--imported", is_flag=True, help="Imported replies, instead of your own.")
@click.option("--by", multiple=True, type=build_choice_type(GROUPINGS), help="Add up by this. By model unless given.")
@click.option("--replies", type=build_choice_type(SORT_COLUMNS), help="List the replies themselves, in this order.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most so many rows. 20 for --replies.")
@click.option("--requests", type=float, metavar="N", help="Project the cost of so many requests a month.")
@click.option("--conversations", type=float, metavar="N", help="Project the cost of so many conversations a month.")
@click.option(
    "--cache-hit", type=parse_fraction, metavar="SHARE", help="Project with this share of input cached: 60% or 0.6."
)
@click.option("--add", multiple=True, metavar="MODEL", help="Project a model that was never run, as an estimate.")
@click.option("--history", is_flag=True, help="Project from imported conversations.")
@click.option("--price-unpriced", is_flag=True, help="Price the replies that have no cost. No other changes.")
@json_option
def costs_command(
    by: tuple[str, ...], replies: str | None, limit: int | None, price_unpriced: bool, as_json: bool, **filters: Any
) -> None:
    """Show spending, tokens, latency and errors, or project a month's cost."""
    projection_options = {name: filters.pop(name) for name in ("requests", "conversations", "add", "history")}
    projection_options["cache_hit_rate"] = filters.pop("cache_hit")
    is_projection = any(
        value is not None and value is not False and value != () for value in projection_options.values()
    )
    if sum(map(bool, (is_projection, replies, price_unpriced, by))) > 1:
        raise InputError("Ask for one thing at a time: --by, --replies, a projection or --price-unpriced.")
    with Workspace() as workspace:
        if price_unpriced:
            _price_unpriced_calls(workspace, filters, as_json)
            return
        report = workspace.costs.get_report(**filters)
        if is_projection:
            projections = report.project_costs(**projection_options)
            if as_json:
                print_json({"projection": list(map(to_record, projections))})
            else:
                _print_projection(projections)
        elif replies:
            entries = report.list_calls(replies, limit or 20)
            if as_json:
                print_json(
                    {"replies": [to_record(entry) | {"created": entry.created.isoformat()} for entry in entries]}
                )
            else:
                _print_entries(entries)
        elif as_json:
            print_json(_serialize_report(report, workspace.costs.get_monthly_spend(), by or GROUPINGS, limit))
        else:
            _print_report(report, workspace.costs.get_monthly_spend(), by, limit)


def _price_unpriced_calls(workspace: Workspace, filters: Any, as_json: bool) -> None:
    result = wait_for_job(workspace.costs.price_unpriced(**filters))
    if as_json:
        unpriced = [
            {"model": model, "calls": count, "reason": reason} for model, (count, reason) in result.left.items()
        ]
        print_json(to_record(result) | {"left": unpriced})
        return
    print_message(str(result))
    for model, (count, reason) in result.left.items():
        print_message(f"{model}, {count:,} left: {add_command_advice(reason)}")


def _serialize_report(report: CostReport, month: MonthlySpend, groupings: tuple[str, ...], limit: int | None) -> Json:
    return {
        "total": to_record(report.breakdown.total),
        "own" if report.call_filter.imported else "imported": to_record(report.breakdown.excluded),
        "unfinished": to_record(report.unfinished),
        "month": to_record(month),
        **{f"by_{by}": [build_group_record(by, group) for group in report.list_groups(by, limit)] for by in groupings},
        "latency": list(map(build_performance_record, report.performance)),
    }


def _print_report(report: CostReport, month: MonthlySpend, groupings: Sequence[str], limit: int | None) -> None:
    """Print one table for each of `groupings`, or an overview if there are none."""
    total, excluded, is_imported = report.breakdown.total, report.breakdown.excluded, report.call_filter.imported
    heading = "Imported, not your spending" if is_imported else "Spent"
    print_message(f"{heading}: {_format_summary(total)}" if total.calls else "No calls match.", bold=True)
    if not is_imported:
        print_message(f"This month: {month}")
    if report.unfinished.calls:
        print_message(f"Failed and stopped: {_format_summary(report.unfinished)}")
    if total.cache_read_tokens or total.cache_write_tokens:
        cache_hit_text = f"{format_percent(total.cache_hit_rate, 1)} of input was read from a cache"
        print_message(
            ". ".join(
                filter(
                    None, (f"Caching saved: {format_cache_saving(total)}", cache_hit_text, format_saving_note(total))
                )
            )
        )
    if excluded.calls and not is_imported:
        print_message(f"Imported, not your spending: {_format_summary(excluded)}")
    if total.unknown and not is_imported:
        print_message("Once their models have prices, --price-unpriced gives the unpriced calls a cost.", dim=True)
    if not total.calls:
        return
    for by in groupings or ["model"]:
        print_message()
        rows = [
            (
                f"{group.key}  {truncate_line(group.label, 40)}" if by == "notebook" else group.key,
                *(f"{group.aggregate.calls:,}", format_amount(group.aggregate), format_cost_sources(group.aggregate)),
            )
            for group in report.list_groups(by, limit)
        ]
        print_table((by, ">calls", ">cost", "of which"), rows)
    if not groupings:
        _print_tokens(report, limit)
        _print_performance(report.performance[:limit])


def _print_entries(entries: Sequence[CallRow]) -> None:
    rows = [
        (
            *(f"{entry.created.astimezone():%Y-%m-%d %H:%M}", entry.id, entry.model, entry.error_kind or entry.status),
            *(format_cost(Cost(usd=entry.cost_usd, source=entry.cost_source)), format_duration(entry.total_ms)),
            truncate_line(entry.prompt or "", 40),
        )
        for entry in entries
    ]
    print_table(("when", "reply", "model", "outcome", ">cost", ">time", "prompt"), rows)


def _print_projection(projections: Sequence[MonthlyProjection]) -> None:
    rows = [
        (
            projection.model,
            projection.amount_text,
            projection.range_text,
            format_percent(projection.cache_hit_rate, 1),
            projection.basis_text,
        )
        for projection in projections
    ]
    print_table(("model", ">a month", ">range", ">cache hits", "basis"), rows)
    for projection in projections:
        if projection.note:
            print_message(f"{projection.model}: {add_command_advice(projection.note)}", dim=True)


def _format_summary(aggregate: CostAggregate) -> str:
    spend_text, kinds = (
        f"{format_amount(aggregate)} for {format_count(aggregate.calls, 'call')}",
        format_cost_sources(aggregate),
    )
    return f"{spend_text} ({kinds})" if kinds else spend_text


def _print_tokens(report: CostReport, limit: int | None) -> None:
    print_message()
    rows = [
        (
            group.key,
            *(format_number(getattr(group.aggregate, name)) for name in TOKEN_LABELS),
            format_cache_saving(group.aggregate),
        )
        for group in report.list_groups("model", limit)
    ]
    print_table(("tokens", *(f">{name.lower()}" for name in TOKEN_LABELS.values()), ">caching saved"), rows)
    if uncounted_calls := report.breakdown.total.uncounted:
        print_message(f"Token counts are missing for {format_count(uncounted_calls, 'call')}.", dim=True)


def _print_performance(model_stats: Sequence[ModelPerformance]) -> None:
    print_message()
    rows = [
        (
            stats.model,
            *(
                format_duration(stats.timings.get(name, {}).get(percentile))
                for name in ("ttft_ms", "total_ms")
                for percentile in (50, 95)
            ),
            *(format_number(stats.timings.get("tokens_per_second", {}).get(50)), format_percent(stats.error_rate, 1)),
        )
        for stats in model_stats
    ]
    print_table(("latency", ">first token", ">p95", ">whole call", ">p95", ">tok/s", ">errors"), rows)
