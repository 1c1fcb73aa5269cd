"""The public service that resolves natural-language queries to connected models."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from branchbook.core.errors import InputError
from branchbook.core.formatting import truncate_line
from branchbook.core.model import Model, matches_query
from branchbook.core.notebook import RuleKind
from branchbook.providers.connections.discovery import discover_connections
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.resolver import autocomplete, messages, model_list_prompt, ranking
from branchbook.providers.resolver.model_index import IndexedModel, ModelIndex
from branchbook.providers.resolver.name_matching import ResolutionContext
from branchbook.providers.resolver.prompt_splitter import find_unrecognized_words, split_model_phrase
from branchbook.providers.resolver.query_parser import parse_queries
from branchbook.providers.resolver.resolver import MAX_QUERY_LENGTH, ModelResolver, Resolution, find_shortest_alias


class ModelResolverService:
    """Thread-safe. Its methods block, so never call them on the background loop."""

    def __init__(self, connections: ConnectionService, speeds: Callable[[], Mapping[str, float]]) -> None:
        self._connections = connections
        self._get_speeds = speeds
        self._lock = threading.Lock()
        self._cached_index: tuple[list[list[Model]], ModelIndex] | None = None

    def resolve(
        self,
        words: str,
        *,
        current: str | None = None,
        previous: str | None = None,
        needs_tools: bool = False,
        over_budget_refs: Collection[str] = (),
    ) -> Resolution:
        """Resolve the query `words`.

        `current`, `previous` and `over_budget_refs` are model refs. `needs_tools` ranks models without tool support
        last.
        """
        index = self._get_index()
        context = ResolutionContext(
            self._find_entry(current, index),
            self._find_entry(previous, index),
            needs_tools,
            frozenset(over_budget_refs),
        )
        resolver = ModelResolver(index, context, self._get_speeds)
        if len(words) <= MAX_QUERY_LENGTH and words.strip() not in index.by_ref and self._is_ref(words):
            try:
                return resolver.resolve_entry(IndexedModel(self._get_validated_model(words)))
            except InputError as error:
                return Resolution("none", (), str(error))
        return resolver.resolve(words)

    def split_prompt(self, line: str) -> tuple[str, str]:
        """Split `line` into the leading words that name a model and the prompt after them, which may be empty."""
        return split_model_phrase(line, self._get_index())

    def find_unrecognized_words(self, text: str, *, allow_typos: bool) -> list[str]:
        """Return the words of `text` that describe no model, correcting typos if `allow_typos`. A full ref has none."""
        return [] if self._is_ref(text) else find_unrecognized_words(text, self._get_index(), allow_typos=allow_typos)

    def is_go_back(self, text: str) -> bool:
        """Whether `text` asks only to return to the previous model, as "go back" and "undo" do."""
        query, *alternatives = parse_queries(text[:MAX_QUERY_LENGTH], self._get_index())
        return "back" in query.intents and not (alternatives or query.has_filters or query.rules)

    def resolve_model(self, text: str) -> Model:
        """Return the one model that `text` names. Raise InputError if it is ambiguous or matches none."""
        if len(text) > MAX_QUERY_LENGTH:
            raise InputError(f"That is too long for a model's name. Use at most {MAX_QUERY_LENGTH} characters.")
        try:
            return self._connections.get_model(text)
        except InputError:
            index, name = self._get_index(), text.strip()
            name_matches = index.find_by_name(name)
            # An id that several connections serve, or that looks like a ref, is rejected: a script must not change
            # hosts silently.
            connection_count = sum(entry.model.id == name for entry in name_matches)
            if connection_count > 1 or ("/" in name and (connection_count or not name_matches)):
                raise
        resolution = ModelResolver(index, ResolutionContext(), self._get_speeds).resolve(text)
        if resolution.outcome == "switch":
            return resolution.models[0]
        if resolution.outcome == "none":
            raise InputError(resolution.line)
        refs = messages.join_alternatives([model.ref for model in resolution.models])
        raise InputError(f'"{truncate_line(text, 60)}" does not identify one model. Did you mean {refs}?')

    def search(self, text: str) -> list[Model]:
        """Return every model that matches `text`, best first. The last word may be incomplete."""
        results = [entry.model for entry in autocomplete.search_models(text, self._get_index(), self._get_speeds)]
        # An unlisted model can still be named by its full ref.
        is_unlisted = self._is_ref(text) and not any(matches_query(model, text) for model in results)
        suggestions = self.resolve(text).models if is_unlisted or not results else ()
        return [*suggestions, *(model for model in results if model not in suggestions)]

    def get_shortest_alias(self, model: Model) -> str:
        """Return the shortest query that resolves only to `model`."""
        index = self._get_index()
        return find_shortest_alias(index.by_ref[model.ref], index) if model.ref in index.by_ref else model.ref

    def build_model_list_prompt(self, current: str) -> str:
        """Return the end of the system prompt that accompanies the switch tool. `current` is the active model's ref."""
        index = self._get_index()
        return model_list_prompt.build_model_list_prompt(index, self._find_entry(current, index))

    def rank(self, rule: RuleKind, models: Sequence[Model]) -> list[tuple[Model, str]]:
        """Sort `models` by `rule`, best first, each with the reason for its rank. The sort is stable."""
        speeds = self._get_speeds() if rule == "fastest" else {}
        entries = [IndexedModel(model, position) for position, model in enumerate(models)]
        ranked_entries = ranking.rank_models(rule, entries, speeds, ResolutionContext())
        return [(entry.model, ranking.format_rank_reason(rule, entry, speeds)) for entry in ranked_entries]

    def _get_index(self) -> ModelIndex:
        connections = self._connections
        model_lists = [
            connections.list_models_for(link)
            for link in connections.list_resolved()
            if not connections.keys.get_missing_key_error(link)
        ]
        with self._lock:
            # An unchanged list holds the same objects, so the comparison is cheap.
            if self._cached_index is None or self._cached_index[0] != model_lists:
                self._cached_index = model_lists, ModelIndex(model for models in model_lists for model in models)
            return self._cached_index[1]

    def _find_entry(self, ref: str | None, index: ModelIndex) -> IndexedModel | None:
        if ref is None or ref in index.by_ref:
            return index.by_ref.get(ref or "")
        with suppress(InputError):
            model = self._get_validated_model(ref)
            return index.by_ref.get(model.ref) or IndexedModel(model)
        return None

    def _is_ref(self, text: str) -> bool:
        name, _, model_id = text.strip().partition("/")
        if not model_id or " " in model_id:
            return False
        links, errors = discover_connections(self._connections.config, self._connections.environ)
        return name.lower() in map(str.lower, (*links, *errors))

    def _get_validated_model(self, ref: str) -> Model:
        model = self._connections.get_model(ref)
        self._connections.validate_model(model)
        return model
