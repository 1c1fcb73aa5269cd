"""Recommending the cheapest model that meets quality and latency thresholds, with a confidence estimate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from branchbook.core.errors import InputError
from branchbook.core.feedback import Contender
from branchbook.core.formatting import format_count, format_duration, format_usd
from branchbook.core.hints import HintedText
from branchbook.core.statistics.estimates import MIN_CLUSTERS, describe_clusters, format_confidence, format_percent
from branchbook.core.statistics.intervals import index_clusters
from branchbook.reviewing.ranking.samples import SampleSet
from branchbook.reviewing.statistics.pareto import CandidateMetrics, ObservationMatrix, evaluate_candidates

QualitySource = Literal["people", "judge", "checks"]

MIN_CONFIDENCE = 0.9
MIN_PROMPTS = 10
_MAX_LISTED_NAMES = 6
QUALITY_DESCRIPTIONS: dict[QualitySource, str] = {
    "people": "Voted best or tied for best",
    "judge": "Judge's mean score (model-labelled)",
    "checks": "Passes every check",
}


@dataclass(frozen=True)
class Thresholds:
    # From 0 to 1.
    quality: float
    # For the median reply, with its tool steps.
    ms: float | None = None

    @classmethod
    def from_seconds(cls, min_quality: float, max_seconds: float | None) -> Self:
        """Raises InputError if `min_quality` or `max_seconds` is out of range."""
        if not 0 <= min_quality <= 1:
            raise InputError(
                f"The quality bar is out of range: {min_quality!r}. Give a fraction from 0 to 1, such as 0.8 for 80%."
            )
        if max_seconds is not None and not 0 < max_seconds * 1000 < np.inf:
            raise InputError(
                f"The latency bar must be a number of seconds above zero, got {max_seconds!r}. Omit it for no limit."
            )
        return cls(min_quality, max_seconds and max_seconds * 1000)

    def __str__(self) -> str:
        return f"quality of {self.quality * 100:g}% or more" + (
            f" within {format_duration(self.ms)}" if self.ms else ""
        )


@dataclass(frozen=True)
class DecisionOption:
    contender: Contender
    metrics: CandidateMetrics
    # The number of common prompts on which it failed.
    failed_count: int


@dataclass(frozen=True)
class Decision:
    source: QualitySource
    judge: str
    thresholds: Thresholds
    # Sorted by cost and then by descending quality. Unknown costs are last.
    options: Sequence[DecisionOption] = ()
    choice: DecisionOption | None = None
    # Prompts on which every contender has a score, and prompts that every contender was sent.
    shared_prompt_count: int = 0
    total_prompt_count: int = 0
    excluded: Sequence[Contender] = ()
    # Prompts on which each was scored or failed, and the conversations and distinct prompts that they belong to.
    scored_count: int = 0
    cluster_count: int = 0

    @property
    def has_enough_prompts(self) -> bool:
        return self.shared_prompt_count >= MIN_PROMPTS and self.cluster_count >= MIN_CLUSTERS

    @property
    def is_sure(self) -> bool:
        return bool(self.choice and self.choice.metrics.chosen_share >= MIN_CONFIDENCE and self.has_enough_prompts)

    @property
    def basis(self) -> str:
        """The source of the quality scores, and the prompts that each metric covers."""
        source, measure = describe_source(self.source, self.judge), QUALITY_DESCRIPTIONS[self.source].lower()
        text = f"Quality is from {source}: {measure}, over {format_count(self.scored_count, 'prompt')}"
        if self.cluster_count < self.scored_count:
            text += f" in {describe_clusters(self.cluster_count)}"
        if self.total_prompt_count > self.scored_count:
            text += f". Cost and latency are over all {self.total_prompt_count:,} prompts"
        return f"{text}."

    @property
    def line(self) -> str:
        if not self.options:
            if self.excluded:
                return "These models have no scored prompt in common. Compare fewer, or ask them the same prompts."
            return "Nothing has a score yet. Vote, run a judge or add a check, and then decide."
        if self.choice and (usd := self.choice.metrics.usd):
            cost_qualifier = " with a known cost" if any(option.metrics.usd is None for option in self.options) else ""
            name = self.choice.contender.name
            return (
                f"{name} is the cheapest model{cost_qualifier} that has {self.thresholds}, "
                f"at {format_usd(usd.value)} a reply."
            )
        if any(option.metrics.meets for option in self.options):
            return f"No model with a known cost has {self.thresholds}."
        best = max(self.options, key=lambda option: option.metrics.quality.value)
        quality = format_percent(best.metrics.quality.value)
        return f"No model has {self.thresholds}. The best quality is {quality}, from {best.contender.name}."

    @property
    def certainty(self) -> str:
        if self.choice is None:
            return ""
        selection_rate = self.choice.metrics.chosen_share
        text = (
            f"It is the choice in {format_confidence(selection_rate)} of resamples "
            f"of the {format_count(self.scored_count, 'prompt')}"
        )
        rival = max(
            (option for option in self.options if option is not self.choice), key=_get_selection_rate, default=None
        )
        if rival and _get_selection_rate(rival) >= 0.05:
            text += f", and {rival.contender.name} in {format_confidence(_get_selection_rate(rival))}"
        if (no_choice_rate := 1 - sum(map(_get_selection_rate, self.options))) >= 0.05:
            text += f"; in {format_confidence(no_choice_rate)}, no model qualifies"
        if not self.has_enough_prompts:
            insufficient_unit = (
                "prompts" if self.shared_prompt_count < MIN_PROMPTS else "conversations or distinct prompts"
            )
            return f"Too few {insufficient_unit} to be sure. {text}."
        return f"{text}." if self.is_sure else f"Not sure yet. {text}."

    @property
    def caveats(self) -> list[str]:
        caveats = []
        for option in self.options:
            name, metrics = option.contender.name, option.metrics
            if option.failed_count:
                caveats.append(
                    f"{name} failed on {option.failed_count:,} of {format_count(self.total_prompt_count, 'prompt')}, "
                    "which count as misses."
                )
            if metrics.usd is None:
                clause = "meets the bars, but its" if metrics.meets else "is not on the chart: its"
                caveats.append(
                    HintedText(f"{name} {clause} cost is unknown. Give it a price, and price its replies.", "reprice")
                )
            if metrics.median_ms is None and self.thresholds.ms:
                caveats.append(f"{name} has no timed reply, so it cannot meet a latency bar.")
        if self.options and self.excluded:
            names = ", ".join(contender.name for contender in self.excluded[:_MAX_LISTED_NAMES])
            if len(self.excluded) > _MAX_LISTED_NAMES:
                names += f" and {len(self.excluded) - _MAX_LISTED_NAMES:,} more"
            caveats.append(f"Not compared: {names}.")
        return caveats


def describe_source(source: QualitySource, judge: str) -> str:
    return {"people": "people's votes", "checks": "checks", "judge": f"judge {judge}"}[source]


def recommend_model(
    samples: SampleSet, contenders: Sequence[Contender], source: QualitySource, judge: str, thresholds: Thresholds
) -> Decision:
    observations = _collect_observations(samples, contenders)
    if observations is None or not observations.shared_mask.any():
        return Decision(source, judge, thresholds, excluded=samples.contenders)
    metrics, selected_index = evaluate_candidates(observations, thresholds.quality, thresholds.ms)
    options = list(
        map(DecisionOption, contenders, metrics, (observations.answered < 1).sum(axis=0).tolist(), strict=True)
    )
    return Decision(
        source,
        judge,
        thresholds,
        options=sorted(options, key=_get_sort_key),
        choice=None if selected_index is None else options[selected_index],
        shared_prompt_count=int(observations.shared_mask.sum()),
        total_prompt_count=len(observations.answered),
        excluded=sorted({contender for prompt in samples.prompts for contender in prompt} - set(contenders)),
        scored_count=int(observations.scored_mask.sum()),
        cluster_count=len(np.unique(observations.clusters[observations.scored_mask])),
    )


def _collect_observations(samples: SampleSet, contenders: Sequence[Contender]) -> ObservationMatrix | None:
    """Return the observations on prompts that all `contenders` were sent, or None if there are none."""
    indices = [index for index, prompt in enumerate(samples.prompts) if contenders and prompt.keys() >= set(contenders)]
    if not (rows := [[samples.prompts[index][item] for item in contenders] for index in indices]):
        return None
    values = np.array([[(item.answered, item.quality, item.usd, item.wasted_usd) for item in row] for row in rows])
    answered, quality, usd, wasted_usd = values.transpose(2, 0, 1)
    durations = [[item.durations_ms for item in row] for row in rows]
    clusters = index_clusters(samples.clusters[index] for index in indices)
    return ObservationMatrix(answered, quality, usd, wasted_usd, durations, clusters)


def _get_sort_key(option: DecisionOption) -> tuple[float, float]:
    metrics = option.metrics
    return metrics.usd.value if metrics.usd else np.inf, -metrics.quality.value


def _get_selection_rate(option: DecisionOption) -> float:
    return option.metrics.chosen_share
