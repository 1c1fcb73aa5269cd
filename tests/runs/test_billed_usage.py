"""A cost is "computed" only if every billable count was understood. Each call goes over HTTP."""

import json
import random
from decimal import Decimal

import pytest

from branchbook import Workspace
from branchbook.core.json_output import serialize_reply
from branchbook.core.usage import Usage
from branchbook.providers.protocols.openai_usage import read_openai_usage
from tests.providers.protocols.request_fixtures import build_chat_stream, build_sse
from tests.support import SHARED
from tests.support.mock_provider import MockProvider, MockResponse
from tests.support.workspace_fixtures import KEY

STREAMS = SHARED / "faults" / "streams"
PRICES = "prices = { input = 2, output = 10, cache_read = 0.2, cache_write = 2.5, cache_write_long = 4 }"
CONNECTIONS = {
    "gateway": ("custom", "openai-chat"),
    "responses": ("custom", "openai-responses"),
    "anthropic": ("anthropic", "anthropic"),
    "google": ("google", "gemini"),
    "azure": ("azure", "openai-responses"),
    "mistral": ("mistral", "openai-chat"),
}
MODELS = """
[connections.azure.models.prod-chat]
base_model = "gpt-5.5"
[connections.gateway.models.smart]
base_model = "gpt-5.5"
[connections.gateway.models."anthropic/claude-opus-5-6"]
prices = { input = 2, output = 10 }
[connections.gateway.models.short-cache]
prices = { input = 2, output = 10, cache_write = 2.5 }
"""
LARGE_USAGE = Usage(input_tokens=100_000, output_tokens=10_000)


@pytest.fixture(scope="module")
def provider():
    with MockProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def ask(provider, tmp_path_factory):
    home, lines = tmp_path_factory.mktemp("home"), ["discover = false"]
    for name, (provider_id, protocol) in CONNECTIONS.items():
        lines += [f"[connections.{name}]", f'provider = "{provider_id}"', f'protocol = "{protocol}"']
        lines += [f'base_url = "{provider.get_base_url(protocol)}"', 'api_key_env = "TEST_KEY"', "discover = false"]
        lines += [f"[connections.{name}.models.oak]", PRICES]
    (home / "config.toml").write_text("\n".join([*lines, MODELS]))

    def ask_model(ref, answer):
        provider.set_responses(ref.partition("/")[2], answer)
        [reply] = workspace.ask("Hi", [ref]).replies
        assert reply.status == "complete", reply.error
        return reply

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_KEY", KEY)
        patch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
        with Workspace(home) as workspace:
            yield ask_model


def build_chat_answer(usage):
    return MockResponse(raw=[build_chat_stream("Hi", usage=usage)])


def build_chat_usage(prompt=2100, completion=100, **fields):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion} | fields


def build_messages_answer(usage):
    message = {"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
    return MockResponse(raw=[json.dumps(message | {"usage": usage}).encode()])


def build_gemini_answer(usage):
    candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100}
    return MockResponse(raw=[build_sse({"candidates": [candidate], "usageMetadata": counts | usage})])


def build_responses_answer(*items, usage=None):
    output = [*items, {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]
    counts = {"input_tokens": 2100, "output_tokens": 100} | (usage or {})
    return MockResponse(
        raw=[build_sse({"type": "response.completed", "response": {"output": output, "usage": counts}})]
    )


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        (build_chat_usage(cache_read_input_tokens=2000), "0.0016"),
        (build_chat_usage(num_cached_tokens=2000), "0.0016"),
        (build_chat_usage(prompt_tokens_details={"cached_tokens": "2000"}), "0.0016"),
        (build_chat_usage(100, cache_read_input_tokens=2000), "0.0016"),
        (build_chat_usage(100, prompt_tokens_details={"cached_tokens": 2000}, total_tokens=2200), "0.0016"),
        (build_chat_usage(40, cache_creation_input_tokens=2000), "0.00608"),
        (build_chat_usage(5000, cache_creation_input_tokens=2000, total_tokens=7100), "0.016"),
        (build_chat_usage(prompt_tokens_details={"cache_creation_tokens": 2000}), "0.0062"),
        (build_chat_usage(cache_creation={"ephemeral_1h_input_tokens": 2000}), "0.0092"),
        (build_chat_usage(prompt_tokens_details={"cached_tokens": 2000}, cache_creation_input_tokens=400), "0.0026"),
        (build_chat_usage(reasoning_tokens=60), "0.0052"),
        (build_chat_usage(reasoning_tokens=400, total_tokens=2600), "0.0092"),
        (build_chat_usage(queue_time=0.2, time_info={"created": 5}, tokens_per_second=80, new_count=0), "0.0052"),
    ],
)
def test_known_counts_are_computed(ask, usage, usd):
    cost = ask("gateway/oak", build_chat_answer(usage)).cost
    assert (cost.usd, cost.source, cost.reason) == (Decimal(usd), "computed", "")


@pytest.mark.parametrize(
    "fields", [{"cost": "0.007"}, {"cost": {"request_cost": 0.006, "total_cost": 0.007}}, {"estimated_cost": 0.007}]
)
def test_a_stated_cost_is_reported(ask, fields):
    for ref, answer in (
        ("gateway/oak", build_chat_answer(build_chat_usage(citation_tokens=5, **fields))),
        ("anthropic/oak", build_messages_answer({"input_tokens": 5, "output_tokens": 5} | fields)),
    ):
        cost = ask(ref, answer).cost
        assert (cost.usd, cost.source) == (Decimal("0.007"), "reported")


MESSAGES_USAGE = {"input_tokens": 2000, "output_tokens": 100}


@pytest.mark.parametrize(
    ("ref", "answer", "cause"),
    [
        ("gateway/oak", build_chat_answer(build_chat_usage(citation_tokens=6000)), "citation_tokens"),
        ("gateway/oak", build_chat_answer(build_chat_usage(reasoning_tokens=50_000)), "reasoning_tokens"),
        ("gateway/oak", build_chat_answer(build_chat_usage(num_search_queries=4)), "Web searches"),
        ("gateway/oak", build_chat_answer(build_chat_usage(prompt_tokens_details={"audio_tokens": 9})), "audio"),
        ("gateway/oak", build_chat_answer(build_chat_usage(tools=[{"calls": "3"}])), "tools.calls"),
        ("gateway/oak", build_chat_answer(build_chat_usage(cost=3, currency="CNY")), "cost"),
        ("gateway/oak", build_chat_answer(build_chat_usage(cached_tokens=5, cache_read_tokens=9)), "cached_tokens"),
        ("gateway/oak", build_chat_answer({"prompt_tokens": 5}), "no output token count"),
        ("gateway/oak", build_chat_answer(build_chat_usage(completion=0)), "no output token count"),
        ("gateway/oak", build_chat_answer(build_chat_usage(prompt=0)), "no input token count"),
        ("gateway/oak", build_chat_answer(build_chat_usage(cost=0)), "cost of zero"),
        ("gateway/oak", build_chat_answer(build_chat_usage(cache_created_tokens=9)), "cache_created_tokens"),
        ("gateway/oak", build_chat_answer(build_chat_usage(audio_duration=9)), "audio_duration"),
        (
            "gateway/short-cache",
            build_chat_answer(build_chat_usage(cache_creation={"ephemeral_1h_input_tokens": 9})),
            "Long cache",
        ),
        ("gateway/short-cache", build_chat_answer(build_chat_usage(cached_tokens=9)), "cache_read price"),
        ("responses/oak", build_responses_answer(usage={"num_sources_used": 2}), "num_sources_used"),
        ("responses/oak", build_responses_answer({"type": "code_interpreter_call"}), "code_interpreter_call"),
        (
            "anthropic/oak",
            build_messages_answer(MESSAGES_USAGE | {"server_tool_use": {"code_execution_requests": 1}}),
            "code_execution_requests",
        ),
        (
            "anthropic/oak",
            build_messages_answer(MESSAGES_USAGE | {"iterations": [MESSAGES_USAGE | {"type": "advisor_message"}]}),
            "advisor_message",
        ),
        ("google/oak", build_gemini_answer({"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 9}]}), "AUDIO"),
        ("google/oak", build_gemini_answer({"totalTokenCount": 5000}), "totalTokenCount"),
        ("google/oak", build_gemini_answer({"mapsQueryCount": 1}), "mapsQueryCount"),
        ("azure/gpt-4o", MockResponse("Hi"), "base_model"),
        ("azure/gpt-4o", MockResponse("Hi", headers={"x-ms-served-model": "gpt-99"}), "gpt-99"),
    ],
)
def test_anything_not_understood_makes_an_estimate_with_a_reason(ask, ref, answer, cause):
    reply_data = serialize_reply(ask(ref, answer))
    assert reply_data["cost_source"] == "estimated"
    assert cause in reply_data["cost_reason"]


@pytest.mark.parametrize("cost", ["0.007", {"usd": 0.007, "diem": 0}])
def test_a_cost_outside_the_usage_object_is_reported(ask, cost):
    stream = build_chat_stream("Hi", usage=build_chat_usage()).replace(
        build_sse(b"[DONE]"), build_sse({"cost": cost}, b"[DONE]")
    )
    reply = ask("gateway/oak", MockResponse(raw=[stream]))
    assert (reply.cost.usd, reply.cost.source) == (Decimal("0.007"), "reported")


def test_zeros_in_the_last_messages_event_keep_the_input_counts(ask):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 2000, "output_tokens": 0}
    stream = build_sse(
        {"type": "message_start", "message": {"usage": usage}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "message_delta", "usage": dict.fromkeys(usage, 0) | {"output_tokens": 100}},
        {"type": "message_stop"},
    )
    cost = ask("anthropic/oak", MockResponse(raw=[stream])).cost
    assert (cost.usd, cost.source) == (Decimal("0.0016"), "computed")


def test_only_search_actions_count_as_web_searches(ask):
    items = [{"type": "web_search_call", "action": {"type": name}} for name in ("search", "open_page", "find_in_page")]
    answer = build_responses_answer(*items)
    assert ask("responses/oak", answer).usage.web_searches == 1
    streamed = MockResponse(raw=[build_sse({"type": "response.output_text.delta", "delta": "Hi"}), *answer.raw])
    assert ask("responses/oak", streamed).usage.web_searches == 1


def test_compaction_is_billed(ask):
    iterations = [
        {"type": "compaction", "input_tokens": 50_000, "output_tokens": 900},
        {"type": "message", **MESSAGES_USAGE},
    ]
    reply = ask("anthropic/oak", build_messages_answer(MESSAGES_USAGE | {"iterations": iterations}))
    assert (reply.cost.usd, reply.cost.source) == (Decimal("0.114"), "computed")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (52_000, 1000)


@pytest.mark.parametrize(
    ("ref", "headers", "usd"),
    [
        ("azure/gpt-4o", {"x-ms-served-model": "gpt-5.5-2026-04-23"}, "0.8"),
        ("azure/gpt-4o", {"x-ms-served-model": "gpt-4o"}, "0.35"),
        ("azure/prod-chat", {}, "0.8"),
        ("gateway/smart", {}, "0.8"),
        ("mistral/mistral-large-latest", {}, "0.091"),
        ("mistral/magistral-medium-latest", {}, "0.225"),
        ("mistral/ministral-14b-latest", {}, "0.022"),
    ],
)
def test_an_alias_or_deployment_is_priced_as_its_model(ask, ref, headers, usd):
    cost = ask(ref, MockResponse("Hi", usage=LARGE_USAGE, headers=headers)).cost
    assert (cost.usd, cost.source) == (Decimal(usd), "computed")


def test_a_gateway_price_without_a_cache_rate_takes_the_vendors_ratio(ask):
    answer = build_chat_answer(build_chat_usage(cache_read_input_tokens=2000))
    cost = ask("gateway/anthropic/claude-opus-5-6", answer).cost
    assert (cost.usd, cost.source) == (Decimal("0.0014"), "estimated")
    assert "No cache rate" in cost.reason


def test_a_consistent_total_gives_the_true_counts_whatever_a_host_leaves_out():
    rng = random.Random(11)
    for _ in range(500):
        fresh, reads, writes, answer, reasoning = rng.sample(range(1, 10**6), 5)
        excluded_cache = rng.choice([0, writes, reads + writes])
        input_tokens, output_tokens = fresh + reads + writes, answer + reasoning
        raw = {
            "prompt_tokens": input_tokens - excluded_cache,
            "completion_tokens": rng.choice([answer, output_tokens]),
            "total_tokens": input_tokens + output_tokens,
            "cache_read_input_tokens": reads,
            "cache_creation_input_tokens": writes,
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }
        report = read_openai_usage(raw)
        assert (report.usage.uncached_tokens, report.usage.answer_tokens, report.unpriced_counts) == (fresh, answer, ())


@pytest.mark.skipif(not STREAMS.is_dir(), reason="../shared/faults is absent")
@pytest.mark.parametrize("name", ["cache-counts.jsonl", "perplexity-cost.jsonl"])
def test_reported_usage_objects(ask, name):
    for row in map(json.loads, (STREAMS / name).read_text("utf-8").splitlines()):
        cost = ask("gateway/oak", build_chat_answer(row["usage"])).cost
        assert (cost.source == "estimated") == (row["usd"] is None), row["name"]
        assert row["usd"] is None or cost.usd == Decimal(str(row["usd"])), row["name"]
