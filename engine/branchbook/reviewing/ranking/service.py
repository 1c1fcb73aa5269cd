"""The leaderboard and the decision, for any scope."""

from collections.abc import Collection

from branchbook.core.errors import InputError
from branchbook.core.feedback import Scope
from branchbook.reviewing.ranking.leaderboard import Leaderboard, build_leaderboard
from branchbook.reviewing.ranking.recommendation import Decision, QualitySource, Thresholds, recommend_model
from branchbook.reviewing.ranking.samples import SampleSet, create_vote_scorer
from branchbook.reviewing.service import GLOBAL_SCOPE, ReviewService
from branchbook.store.store import Store

# Best votes are divided among the contenders, so their fraction is lower than a score or a pass rate.
DEFAULT_MIN_QUALITY: dict[QualitySource, float] = {"people": 0.5, "judge": 0.7, "checks": 0.8}


class RankingService:
    def __init__(self, store: Store, reviews: ReviewService) -> None:
        self._store, self._reviews = store, reviews

    def leaderboard(self, scope: Scope = GLOBAL_SCOPE, judge: str | None = None) -> Leaderboard:
        """Rank the contenders in `scope` by human votes, or by the verdicts of `judge`. The two are never mixed."""
        judge_ref = "" if judge is None else self._reviews.resolve_judge(judge, scope)
        return build_leaderboard(tuple(self._store.reviews.list_vote_records(scope, judge_ref)), judge_ref)

    def list_sources(self, scope: Scope = GLOBAL_SCOPE) -> list[tuple[QualitySource, str]]:
        """Return the (source, judge) pairs available in `scope`, ordered by descending number of prompts."""
        prompt_counts: dict[tuple[QualitySource, str], int] = {}
        if voted_count := self._store.reviews.count_voted_cells(scope):
            prompt_counts["people", ""] = voted_count
        if (checked_count := self._store.reviews.count_checked_cells(scope)) is not None:
            prompt_counts["checks", ""] = checked_count
        prompt_counts |= {
            ("judge", judge): count for judge, count in self._store.reviews.count_verdicts_by_judge(scope).items()
        }
        return sorted(prompt_counts, key=lambda source: -prompt_counts[source])

    def collect_samples(self, scope: Scope, source: QualitySource, judge: str = "") -> SampleSet:
        if source != "checks":
            trees = map(self._store.get_tree, self._store.reviews.list_voted_notebooks(scope, judge))
            return SampleSet.from_trees(trees, scope, create_vote_scorer(judge))
        loaded_trees = list(map(self._store.get_tree, self._store.reviews.list_checked_notebooks(scope)))
        report = self._reviews.check(scope, loaded_trees)
        if report.problems:
            raise InputError(report.problems[0])
        passed = {result.outcome.reply.id: float(not result.failed_checks) for result in report.results}
        return SampleSet.from_trees(loaded_trees, scope, lambda _, outcome: passed.get(outcome.reply.id))

    def decide(
        self,
        scope: Scope = GLOBAL_SCOPE,
        *,
        source: QualitySource | None = None,
        judge: str | None = None,
        min_quality: float | None = None,
        max_seconds: float | None = None,
        models: Collection[str] = (),
    ) -> Decision:
        """Recommend the cheapest of `models` in `scope` that meets `min_quality` (0 to 1) and `max_seconds`.

        With no `source` or `judge`, quality is from the first entry of `list_sources`.
        """
        if judge is not None and source not in (None, "judge"):
            raise InputError(f"Quality comes from a judge or from {source}, never from both. Choose one.")
        if judge is not None:
            source = "judge"
        elif source is None:
            source, judge = next(iter(self.list_sources(scope)), ("people", ""))
        judge_ref = self._reviews.resolve_judge(judge or "", scope) if source == "judge" else ""
        thresholds = Thresholds.from_seconds(
            DEFAULT_MIN_QUALITY[source] if min_quality is None else min_quality, max_seconds
        )
        samples = self.collect_samples(scope, source, judge_ref)
        return recommend_model(
            samples,
            samples.resolve_contenders(models) or samples.select_default_contenders(),
            source,
            judge_ref,
            thresholds,
        )
