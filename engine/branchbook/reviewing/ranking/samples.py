"""Every contender's score, cost and time on every prompt."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from statistics import fmean
from typing import NamedTuple

from branchbook.core.errors import InputError
from branchbook.core.feedback import Contender, Scope
from branchbook.core.reply import sum_total_ms
from branchbook.core.statistics.clusters import assign_cell_clusters
from branchbook.core.statistics.percentiles import list_timed_replies
from branchbook.core.tree import Tree, select_valid_votes
from branchbook.reviewing.outcomes import PromptOutcome, iter_gradable_outcomes, list_cells_in_scope

_MAX_CANDIDATE_LINEUPS = 50

# A finished reply's quality from 0 to 1, or None if it has not been scored.
type Scorer = Callable[[Tree, PromptOutcome], float | None]


class PromptSample(NamedTuple):
    """One contender on one prompt, averaged over its lanes. The fields are those of `pareto.ObservationMatrix`."""

    answered: float
    quality: float
    usd: float
    wasted_usd: float
    # The duration of each complete reply, with its tool steps.
    durations_ms: Sequence[float]


@dataclass(frozen=True)
class SampleSet:
    prompts: Sequence[Mapping[Contender, PromptSample]]
    # The cluster of each of `prompts`.
    clusters: Sequence[str]

    @classmethod
    def from_trees(cls, trees: Iterable[Tree], scope: Scope, scorer: Scorer) -> SampleSet:
        prompts, clusters = [], []
        for tree in trees:
            cell_clusters = assign_cell_clusters(tree.cells.values())
            for cell in list_cells_in_scope(tree, scope):
                outcomes_by_contender, durations = defaultdict(list), defaultdict(list)
                for outcome in iter_gradable_outcomes(tree, cell.id):
                    outcomes_by_contender[outcome.contender].append(outcome)
                contenders = {
                    outcome.reply.id: contender
                    for contender, outcomes in outcomes_by_contender.items()
                    for outcome in outcomes
                }
                for reply in list_timed_replies(tree, cell.id):
                    if (duration_ms := sum_total_ms(tree.get_same_model_steps(reply))) is not None:
                        durations[contenders.get(reply.id) or tree.get_contender(reply)].append(duration_ms)
                prompts.append(
                    {
                        contender: _build_sample(tree, outcomes, scorer, durations[contender])
                        for contender, outcomes in outcomes_by_contender.items()
                    }
                )
                clusters.append(cell_clusters[cell.id])
        return cls(prompts, clusters)

    @property
    def contenders(self) -> list[Contender]:
        """The contenders with at least one score."""
        return sorted({contender for prompt in self.prompts for contender in _get_scored_contenders(prompt)})

    def select_default_contenders(self) -> list[Contender]:
        """Return the largest lineup that was scored together and covers at least half as many prompts as any other."""
        scored_counts = Counter(lineup for prompt in self.prompts if (lineup := _get_scored_contenders(prompt)))
        # A prompt counts for a model that failed on it, so that a model that often fails is not excluded.
        present_counts = Counter(frozenset(prompt) for prompt in self.prompts if _get_scored_contenders(prompt))
        prompt_counts = {
            lineup: sum(count for present, count in present_counts.items() if lineup <= present)
            for lineup, _ in scored_counts.most_common(_MAX_CANDIDATE_LINEUPS)
        }
        min_prompt_count = max((count for lineup, count in prompt_counts.items() if len(lineup) > 1), default=0) / 2
        eligible_lineups = (lineup for lineup, count in prompt_counts.items() if count >= min_prompt_count)
        return sorted(
            max(eligible_lineups, key=lambda lineup: (len(lineup), prompt_counts[lineup]), default=frozenset())
        )

    def resolve_contenders(self, names: Collection[str]) -> list[Contender]:
        """Match each of `names` to contenders by full name, by model, or by a substring that only one model has."""
        scored_contenders, selected = self.contenders, set()
        for name in names:
            query = name.strip().casefold()
            matches = [contender for contender in scored_contenders if contender.name.casefold() == query]
            matches = matches or [contender for contender in scored_contenders if contender.model.casefold() == query]
            matches = matches or [contender for contender in scored_contenders if query in contender.name.casefold()]
            if len({contender.model for contender in matches}) != 1:
                choices = (
                    ", ".join(contender.name for contender in matches or scored_contenders) or "none has a score yet"
                )
                raise InputError(f"{name!r} does not name one model that has scores here. Choose from: {choices}.")
            selected.update(matches)
        return sorted(selected)


def create_vote_scorer(judge: str) -> Scorer:
    """Return a scorer that uses the scores of `judge`, or if that is empty the fraction of human best votes."""

    def score_outcome(tree: Tree, outcome: PromptOutcome) -> float | None:
        reply = outcome.reply
        valid_votes = select_valid_votes(
            tree, (vote for vote in tree.get_cell_votes(reply.cell) if vote.judge == judge)
        )
        votes = [vote for vote in valid_votes if reply.id in vote.among]
        scores = [vote.scores[reply.id] / 10 if reply.id in vote.scores else reply.id in vote.best for vote in votes]
        return fmean(scores) if scores else None

    return score_outcome


def _get_scored_contenders(prompt: Mapping[Contender, PromptSample]) -> frozenset[Contender]:
    return frozenset(contender for contender, sample in prompt.items() if not isnan(sample.quality))


def _build_sample(
    tree: Tree, outcomes: Sequence[PromptOutcome], scorer: Scorer, durations_ms: Sequence[float]
) -> PromptSample:
    finished = [outcome for outcome in outcomes if not outcome.failed]
    scores = [value for outcome in finished if (value := scorer(tree, outcome)) is not None]
    return PromptSample(
        answered=len(finished) / len(outcomes),
        quality=_compute_mean(scores),
        usd=_compute_mean([outcome.usd for outcome in finished]),
        wasted_usd=_compute_mean([outcome.usd if outcome.failed else 0 for outcome in outcomes]),
        durations_ms=durations_ms,
    )


def _compute_mean(values: Sequence[float | None]) -> float:
    return fmean(nan if value is None else value for value in values) if values else nan
