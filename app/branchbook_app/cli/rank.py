"""`branchbook rank` and `decide`."""

from dataclasses import asdict
from typing import get_args

import click

from branchbook import Workspace
from branchbook.core.base_model import Json
from branchbook.core.feedback import Scope
from branchbook.core.formatting import format_duration, format_usd
from branchbook.core.statistics.estimates import format_confidence
from branchbook.reviewing.ranking.leaderboard import Leaderboard, RankingGroup
from branchbook.reviewing.ranking.recommendation import Decision, QualitySource
from branchbook_app.cli.options import add_scope_options, build_choice_type, parse_fraction
from branchbook_app.cli.output import json_option, print_json, print_message, print_table, serialize_contender

_judge_option = click.option("--judge", metavar="MODEL", help="Use this judge's model-labelled verdicts.")


@click.command("rank")
@add_scope_options
@_judge_option
@json_option
def rank_command(scope: Scope, judge: str | None, as_json: bool) -> None:
    """Rank models by people's votes or by a judge, with 95% intervals. With no NOTEBOOK, over all of them."""
    with Workspace() as workspace:
        leaderboard = workspace.deciding.leaderboard(scope, judge)
        agreement = f" {workspace.reviews.compute_agreement(leaderboard.judge, scope)}" if leaderboard.judge else ""
        judges = list(workspace.reviews.count_verdicts_by_judge(scope))
    if as_json:
        print_json(_serialize_leaderboard(leaderboard))
        return
    print_message(leaderboard.line, bold=True)
    if not leaderboard.vote_count:
        alternative = f"rank by a judge's verdicts with --judge {judges[0]}" if judges else "run `branchbook judge`"
        print_message(f"Cast some with `branchbook vote`, or {alternative}.", dim=True)
        return
    for group in leaderboard.groups:
        print_message(f"\n{group.line}" if len(leaderboard.groups) > 1 else "")
        rows = [
            (
                row.rank_range,
                row.contender.name,
                row.rating.win_chance.as_percent,
                *(f"{count:,}" for count in row.vote_counts),
            )
            for row in group.rows
        ]
        print_table(("rank", "model", "win chance (95% interval)", ">won", ">tied", ">lost", ">all bad"), rows)
    if leaderboard.unranked:
        print_message(f"Not ranked: {', '.join(contender.name for contender in leaderboard.unranked)}.")
    print_message(f"\nFrom {leaderboard.basis}.{agreement}", dim=True)


@click.command("decide")
@add_scope_options
@click.option(
    "--by",
    "source",
    type=build_choice_type(get_args(QualitySource)),
    help="Where quality comes from. By default, whichever covers the most prompts.",
)
@_judge_option
@click.option("--quality", type=parse_fraction, metavar="SHARE", help="The quality bar, such as 80% or 0.8.")
@click.option("--latency", type=float, metavar="SECONDS", help="The bar for the median reply, with its tool steps.")
@click.option("-m", "--model", "models", multiple=True, metavar="MODEL", help="Compare only these.")
@json_option
def decide_command(
    scope: Scope,
    source: QualitySource | None,
    judge: str | None,
    quality: float | None,
    latency: float | None,
    models: tuple[str, ...],
    as_json: bool,
) -> None:
    """Name the cheapest model that meets a quality and a latency bar, and say how sure that is."""
    with Workspace() as workspace:
        decision = workspace.deciding.decide(
            scope, source=source, judge=judge, min_quality=quality, max_seconds=latency, models=models
        )
    if as_json:
        print_json(_serialize_decision(decision))
        return
    print_message(decision.line, bold=True)
    if decision.options:
        print_message(f"{decision.certainty}\n".lstrip("\n"))
        rows = [
            (
                *(
                    option.contender.name,
                    metrics.quality.as_percent,
                    format_usd(metrics.usd.value) if metrics.usd else "unknown",
                ),
                *(
                    format_duration(metrics.median_ms),
                    format_duration(metrics.p95_ms),
                    format_confidence(metrics.meets_share),
                ),
                "yes" if metrics.efficient else "",
            )
            for option in decision.options
            for metrics in [option.metrics]
        ]
        print_table(("model", "quality (95% interval)", ">cost", ">median", ">p95", ">meets bars in", "frontier"), rows)
        print_message(f"\n{decision.basis}", dim=True)
    for caveat in decision.caveats:
        print_message(caveat, fg="yellow")


def _serialize_leaderboard(leaderboard: Leaderboard) -> Json:
    return {
        "line": leaderboard.line,
        "judge": leaderboard.judge or None,
        "model_labelled": bool(leaderboard.judge),
        "votes": leaderboard.vote_count,
        "blind_votes": leaderboard.blind_count,
        "groups": list(map(_serialize_group, leaderboard.groups)),
        "unranked": [
            serialize_contender(contender) | record._asdict() for contender, record in leaderboard.unranked.items()
        ],
    }


def _serialize_group(group: RankingGroup) -> Json:
    models = [
        serialize_contender(row.contender)
        | {name: value for name, value in asdict(row.rating).items() if name not in ("contender", "beats_all_rivals")}
        | row.vote_counts._asdict()
        for row in group.rows
    ]
    return {"line": group.line, "leader": group.leader and group.leader.contender.name, "models": models}


def _serialize_decision(decision: Decision) -> Json:
    choice = decision.choice
    return {
        "line": f"{decision.line} {decision.certainty}".strip(),
        "choice": choice and choice.contender.name,
        "confidence": choice and choice.metrics.chosen_share,
        "sure": decision.is_sure,
        "by": decision.source,
        "judge": decision.judge or None,
        "bars": asdict(decision.thresholds),
        "prompts": decision.shared_prompt_count,
        "clusters": decision.cluster_count,
        "basis": decision.basis if decision.options else None,
        "models": [
            serialize_contender(option.contender) | asdict(option.metrics) | {"failed": option.failed_count}
            for option in decision.options
        ],
        "caveats": decision.caveats,
    }
