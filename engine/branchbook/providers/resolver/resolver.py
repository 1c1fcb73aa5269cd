"""Resolves a phrase to one model, a few choices, or an explanation of why nothing matches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from branchbook.core.formatting import truncate_line
from branchbook.core.hints import HintedText
from branchbook.core.model import Model
from branchbook.providers.resolver import name_matching, ranking
from branchbook.providers.resolver.messages import (
    describe_model,
    format_choice_prompt,
    format_switch_message,
    get_catalog_advice,
    get_connection_advice,
    get_connection_label,
)
from branchbook.providers.resolver.model_index import IndexedModel, ModelIndex
from branchbook.providers.resolver.name_matching import ResolutionContext, filter_minima
from branchbook.providers.resolver.query_parser import ModelQuery, parse_queries
from branchbook.providers.resolver.vocabulary import parse_version

MAX_QUERY_LENGTH = 300
MAX_CHOICES = 3
_COMPARATIVES = {"strongest": "stronger", "cheapest": "cheaper", "fastest": "faster"}
_HIGHER_COST_REASON = "It could raise what you spend, so the choice is yours."
_MISSING_BILLING_MESSAGES = {
    frozenset({"plan"}): "No connected plan has such a model. Add your plan.",
    frozenset({"local"}): "No such model runs on this computer. Start Ollama, or install one.",
    frozenset({"plan", "local"}): "No such model is free to use. Add a plan or a local model.",
}


@dataclass(frozen=True)
class Resolution:
    outcome: Literal["switch", "already", "choose", "none"]
    # One model for "switch" and "already", and up to three for "choose".
    models: tuple[Model, ...]
    line: str
    # The reason that the user must choose, if the choices do not make it obvious.
    why: str = ""


@dataclass(frozen=True)
class ModelResolver:
    index: ModelIndex
    context: ResolutionContext
    get_speeds: Callable[[], ranking.SpeedsByRef] = dict

    def resolve(self, text: str) -> Resolution:
        if len(text) > MAX_QUERY_LENGTH:
            return _build_no_match(f"That is too long for a model's name. Use at most {MAX_QUERY_LENGTH} characters.")
        if exact := self.index.by_ref.get(text.strip()):
            return self.resolve_entry(exact)
        queries = parse_queries(text, self.index)
        if name_matches := self.index.find_by_name(text.strip()):
            return self._select_among([], _add_equivalent_models(name_matches, queries[0], self.index), exact=True)
        resolutions = [self._resolve_query(query, text) for query in queries[:MAX_CHOICES]]
        models_by_ref = {model.ref: model for resolution in resolutions for model in resolution.models[:1]}
        if len(resolutions) == 1 or not models_by_ref:
            return resolutions[0]
        return self._offer_choices(
            [self.index.by_ref.get(ref) or IndexedModel(model) for ref, model in models_by_ref.items()]
        )

    def resolve_entry(self, entry: IndexedModel) -> Resolution:
        """Return the resolution of a query that names exactly `entry`."""
        context, model = self.context, entry.model
        if entry.ref in context.over_budget_refs:
            return _build_no_match(
                f"{describe_model(model)} is past a spending limit. Raise the limit, or choose another model."
            )
        if context.current and entry.ref == context.current.ref:
            return Resolution("already", (model,), f"Already using {describe_model(model)}")
        return Resolution("switch", (model,), format_switch_message(model, needs_tools=context.needs_tools))

    def _resolve_query(self, query: ModelQuery, text: str) -> Resolution:
        context, current = self.context, self.context.current
        if "same" in query.intents and current and not query.exclusions:
            if not (query.has_filters or query.rules):
                return self.resolve_entry(current)
            if self.index.model_words.isdisjoint(query.names):
                query = replace(query, names=[*query.names, *sorted(current.title_words)])
        matches = query.find_matches(self.index)
        if "back" in query.intents and not query.rules:
            if context.previous and (not query.has_filters or context.previous in matches):
                return self.resolve_entry(context.previous)
            if not query.has_filters:
                return _build_no_match("There is no earlier model to go back to.")
        if not matches:
            return self._suggest_near_matches(query, text)
        if query.rules:
            return self._resolve_rule(query, matches)
        if "larger_context" in query.intents:
            return self._resolve_larger_context(matches)
        if "other" in query.intents or not query.has_filters:
            others = [
                entry
                for entry in name_matching.filter_best_matches(query.names, matches)
                if entry is not context.current
            ]
            return self._offer_choices(_interleave_connections(context.filter_allowed(others) or matches, context))
        if (query.capabilities or query.billings == {"plan", "key"}) and not query.names:
            matches = [entry for entry in matches if entry is context.current or self._is_cost_safe(entry)] or matches
            if not self._is_cost_safe(matches[0]) and context.current not in matches:
                return self._offer_choices(_interleave_connections(matches, context))
        matches = name_matching.filter_direct_matches(query.names, matches)
        if current in matches and name_matching.is_broad(query.names, matches) and "newest" not in query.intents:
            matches = (
                matches if context.is_missing_tools(current) or current.ref in context.over_budget_refs else [current]
            )
        return self._select_among(
            query.names, name_matching.filter_best_matches(query.names, matches), exact="newest" in query.intents
        )

    def _select_among(self, names: Sequence[str], matches: list[IndexedModel], *, exact: bool) -> Resolution:
        """Select among tied `matches`. Unless `exact`, the current model is kept if it is one of them."""
        context = self.context
        allowed = context.filter_allowed(matches)
        if not allowed:
            return self.resolve_entry(name_matching.select_representatives(names, matches, context)[0])
        if not exact and context.current in allowed and not context.is_missing_tools(context.current):
            return self.resolve_entry(context.current)
        representatives = name_matching.select_representatives(names, allowed, context)
        best = filter_minima(representatives, lambda entry: name_matching.get_preference_key(names, entry, context))
        return self.resolve_entry(best[0]) if len(best) == 1 else self._offer_choices(representatives)

    def _resolve_rule(self, query: ModelQuery, matches: list[IndexedModel]) -> Resolution:
        context, rule = self.context, query.rules[0]
        speeds = self.get_speeds() if "fastest" in query.rules else {}
        baseline = context.current
        if query.baseline and query.baseline.names and (baseline_matches := query.baseline.find_matches(self.index)):
            baseline = name_matching.select_representatives(
                query.baseline.names, name_matching.filter_best_matches(query.baseline.names, baseline_matches), context
            )[0]
        requested = frozenset(query.names)
        candidates = context.filter_allowed(matches)
        if not candidates:
            return self.resolve_entry(matches[0])
        candidates = [entry for entry in candidates if not context.is_missing_tools(entry)] or candidates
        candidates = [entry for entry in candidates if entry.special_edition_words <= requested] or candidates
        if baseline and rule not in query.intents:
            candidates = ranking.rank_improvements(query.rules, baseline, candidates, speeds, context)
            if not candidates:
                subject = "No such connected model" if query.has_filters else "No connected model"
                return _build_no_match(f"{subject} is {_COMPARATIVES[rule]} than {describe_model(baseline.model)}.")
        else:
            candidates = ranking.rank_models(rule, candidates, speeds, context)
        selected = next((entry for entry in candidates if entry is context.current or self._is_cost_safe(entry)), None)
        keeps_current = selected is context.current and selected is not candidates[0]
        is_below_top_tier = selected and "strongest" in query.intents and selected.tier < candidates[0].tier
        if selected and not keeps_current and not is_below_top_tier:
            return self.resolve_entry(selected)
        choices = [entry for entry in candidates if entry is not context.current]
        return self._offer_choices(_deduplicate_series(choices), _HIGHER_COST_REASON)

    def _resolve_larger_context(self, matches: list[IndexedModel]) -> Resolution:
        window = self.context.current.model.context_window if self.context.current else 0
        larger = [
            entry for entry in _interleave_connections(matches, self.context) if entry.model.context_window > window
        ]
        if not larger:
            return _build_no_match("No such connected model has a larger context window.")
        larger.sort(key=lambda entry: -entry.model.context_window)
        selected = next(filter(self._is_cost_safe, self.context.filter_allowed(larger)), None)
        return (
            self.resolve_entry(selected)
            if selected
            else self._offer_choices(_deduplicate_series(larger), _HIGHER_COST_REASON)
        )

    def _is_cost_safe(self, entry: IndexedModel) -> bool:
        """Whether `entry` may be selected without confirmation, because it cannot increase the user's spending."""
        current = self.context.current
        if entry.billing != "key":
            return True
        return current is not None and entry.connection == current.connection and entry.is_cheaper_than(current)

    def _suggest_near_matches(self, query: ModelQuery, text: str) -> Resolution:
        index, names = self.index, query.names[: name_matching.MAX_NAMES]
        cause = f'No connected model fits "{truncate_line(text, 60)}".' if text.strip() else "No model is connected."
        advice = get_connection_advice(names, index)
        corrected_names = [] if advice else name_matching.correct_typos(names, index)
        corrected_query = replace(query, names=corrected_names)
        matches = self.context.filter_allowed(corrected_query.find_matches(index))
        # A partial match is only suggested, since the unrecognized words may change the query's meaning.
        is_intent = (query.rules or "back" in query.intents) and not any(map(parse_version, names))
        is_intent = is_intent or (corrected_query.has_filters and not corrected_names)
        if matches and is_intent and not advice and (resolution := self._resolve_query(corrected_query, text)).models:
            return self._offer_choices(
                [index.by_ref.get(model.ref) or IndexedModel(model) for model in resolution.models], cause
            )
        if corrected_names and matches:
            near_matches = name_matching.filter_nearest_version(
                names, name_matching.filter_best_matches(corrected_names, matches)
            )
            return self._offer_choices(
                name_matching.select_representatives(corrected_names, near_matches, self.context), cause
            )
        if missing := _MISSING_BILLING_MESSAGES.get(frozenset(query.billings)):
            return _build_no_match(HintedText(missing, "connections"))
        advice = advice or (get_catalog_advice(names, index) if names and not corrected_names else None)
        return _build_no_match(HintedText(f"{cause} {advice or 'Name a connected model, or add one.'}", "connections"))

    def _offer_choices(self, entries: Sequence[IndexedModel], reason: str = "") -> Resolution:
        allowed = self.context.filter_allowed(entries)
        if not allowed:
            return self.resolve_entry(entries[0])
        models = tuple(entry.model for entry in allowed[:MAX_CHOICES])
        return Resolution("choose", models, format_choice_prompt(reason, models), reason)


def _add_equivalent_models(
    name_matches: list[IndexedModel], query: ModelQuery, index: ModelIndex
) -> list[IndexedModel]:
    """Return `name_matches`, plus the same models under other ids on other connections."""
    connections, titles = {entry.connection for entry in name_matches}, {entry.title_words for entry in name_matches}
    others = index.find_by_words(query.names) if query.names else []
    return name_matches + [
        entry for entry in others if entry.title_words in titles and entry.connection not in connections
    ]


def find_shortest_alias(entry: IndexedModel, index: ModelIndex) -> str:
    """Return the shortest query that resolves only to `entry`, whichever model is current."""
    connection = entry.model.connection
    connection_labels = dict.fromkeys(
        filter(None, (connection.plan, get_connection_label(connection), connection.name))
    )
    options = (
        entry.title,
        *(f"{entry.title} on {connection_label}" for connection_label in connection_labels),
        entry.model.id,
    )
    return next((text for text in options if _is_unique_alias(text, entry, index)), entry.ref)


def _is_unique_alias(text: str, entry: IndexedModel, index: ModelIndex) -> bool:
    query, *others = parse_queries(text, index)
    if "/" in text:  # It could be read as a ref.
        return False
    if name_matches := index.find_by_name(text):
        return _add_equivalent_models(name_matches, query, index) == [entry]
    if others or query.exclusions or not set(query.intents) <= {"plan", "local", "key"}:
        return False
    matches = query.find_matches(index)
    return not name_matching.is_broad(query.names, matches) and name_matching.filter_best_matches(
        query.names, matches
    ) == [entry]


def _interleave_connections(entries: Sequence[IndexedModel], context: ResolutionContext) -> list[IndexedModel]:
    """Order each connection's default first, then each one's second model, and so on."""
    return sorted(
        entries, key=lambda entry: (context.is_missing_tools(entry), entry.position, context.get_connection_rank(entry))
    )


def _deduplicate_series(entries: Sequence[IndexedModel]) -> list[IndexedModel]:
    """Keep the first entry of each series."""
    first_by_series: dict[object, IndexedModel] = {}
    for entry in entries:
        first_by_series.setdefault(entry.series, entry)
    return list(first_by_series.values())


def _build_no_match(message: str) -> Resolution:
    return Resolution("none", (), message)
