"""What must hold for every model in the catalogue, and for any text."""

import random

from branchbook.providers.resolver.vocabulary import get_vocabulary
from tests.providers.resolver.config_fixtures import ALL, format_all_catalogs, get_refs

EDGE_CASE_TEXTS = [
    "",
    "/",
    "//",
    "@",
    "\0",
    "\n",
    "\ud800",
    "🙂",
    "İ",
    "½",
    "٤.٦",
    "²b",
    "1e9",
    "9" * 80,
    "-",
    ".",
    ",",
    "%s",
    "\\",
]


def test_each_alias_resolves_to_its_model_from_any_current_model(connect):
    resolver, rng = connect(ALL + " lab", extra_config=format_all_catalogs()), random.Random(1)
    models = resolver.search("")
    assert len(models) > 600
    aliases = {model.ref: resolver.get_shortest_alias(model) for model in models}
    for ref, words in aliases.items():
        for current in (None, rng.choice(models).ref):
            resolution = resolver.resolve(words, current=current)
            assert (resolution.outcome, get_refs(resolution.models)) == (
                "already" if current == ref else "switch",
                [ref],
            ), words
        assert resolver.resolve_model(words).ref == ref
    assert sum(words != ref for ref, words in aliases.items()) > 0.9 * len(models)


def test_an_automatic_choice_never_increases_spending(connect):
    resolver, rng = connect(ALL, extra_config=format_all_catalogs()), random.Random(2)
    for current in rng.sample(resolver.search(""), 25):
        for words in ("stronger", "best", "cheaper", "cheapest", "faster", "fastest", "vision", "more context"):
            resolution = resolver.resolve(words, current=current.ref)
            if resolution.outcome == "switch" and resolution.models[0].connection.billing == "key":
                assert resolution.models[0].connection == current.connection, (current.ref, words)
                assert resolver.rank("cheapest", [current, resolution.models[0]])[0][0] == resolution.models[0]


def test_any_text_gets_a_well_formed_resolution(connect):
    resolver, rng, vocabulary = connect(ALL + " lab"), random.Random(3), get_vocabulary()
    models = get_refs(resolver.search(""))
    names = [word for ref in models for word in ref.replace("/", "-").split("-")]
    pools = [
        names,
        names,
        models,
        EDGE_CASE_TEXTS,
        sorted(vocabulary.fillers | vocabulary.connection_prefixes),
        list(map(" ".join, vocabulary.phrases)),
    ]
    for _ in range(1500):
        words = [rng.choice(rng.choice(pools)) for _ in range(rng.choice([1, 2, 3, 5, 9, 60]))]
        text = rng.choice([" ", " ", "", ", "]).join(word[: rng.choice([3, 99, 99, 99])] for word in words)
        current, previous = rng.choices([None, "gone/model", *models], k=2)
        over_budget_refs = rng.sample(models, rng.choice([0, 0, 5, len(models)]))
        resolution = resolver.resolve(
            text, current=current, previous=previous, needs_tools=len(text) % 2, over_budget_refs=over_budget_refs
        )
        resolved_refs = get_refs(resolution.models)
        assert (
            len(set(resolved_refs))
            == len(resolved_refs)
            in {"none": [0], "choose": [1, 2, 3]}.get(resolution.outcome, [1])
        ), text
        assert resolution.line
        assert set(resolved_refs).isdisjoint(over_budget_refs), text
        search_refs = get_refs(resolver.search(text))
        assert len(set(search_refs)) == len(search_refs), text
