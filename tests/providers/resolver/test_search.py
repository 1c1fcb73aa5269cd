import pytest

from tests.providers.resolver.config_fixtures import (
    ALL,
    FLASH,
    GEMMA,
    GPT,
    LITE,
    MAX_OPUS,
    MINI,
    OPUS,
    PRO,
    QWEN,
    ROUTED,
    get_refs,
)


@pytest.mark.parametrize(
    ("queries", "expected"),
    [
        ("opus · Opus 4.6", [MAX_OPUS, OPUS, ROUTED]),
        ("opu", [ROUTED, OPUS, MAX_OPUS]),
        ("gemini · gemni", [FLASH, PRO, LITE]),
        ("gem fl", [FLASH, LITE]),
        ("flash l · flashlite", [LITE]),
        ("gpt 5 m", [MINI]),
        ("gpt-5.2-m", [MINI, GPT]),
        ("loc · local · on my mac", [QWEN, GEMMA]),
        ("cheapest gemini", [LITE, FLASH, PRO]),
        ("opus on my subs", [MAX_OPUS]),
        ("oai/zorblax-9", ["oai/zorblax-9"]),
        ("oai/not-listed", ["oai/not-listed", GPT, MINI]),
        ("grok · bananas", []),
    ],
)
def test_search(connect, queries, expected):
    resolver = connect(ALL)
    for query in queries.split(" · "):
        assert get_refs(resolver.search(query)) == expected, query


def test_a_model_stays_in_the_list_while_its_name_is_typed(connect):
    resolver = connect(ALL + " lab")
    for model in resolver.search(""):
        for name in (model.ref, model.id, model.name):
            for length in range(3, len(name) + 1):
                assert model in resolver.search(name[:length]), name[:length]
