"""Recorded responses decode as their index specifies, however the bytes are split."""

import json
import random
from decimal import Decimal

import pytest

from tests.providers.protocols.request_fixtures import (
    build_model,
    build_request,
    decode_chunks,
    get_text,
    get_tool_calls,
    send_request,
    split_randomly,
)
from tests.support import SHARED
from tests.support.mock_provider import MockProvider, MockResponse

RECORDINGS_DIRECTORY = SHARED / "recordings"
if not RECORDINGS_DIRECTORY.is_dir():
    pytest.skip("../shared/recordings is absent", allow_module_level=True)
INDEX = json.loads((RECORDINGS_DIRECTORY / "index.json").read_text("utf-8"))
BILLED_TOOLS = ("code_interpreter_call", "file_search_call", "executed_tools")
CITATION_FIELDS = ("url_citation", "file_citation", "citations_delta", "groundingChunks", "search_results")


@pytest.fixture(scope="module")
def provider():
    with MockProvider() as provider:
        yield provider


@pytest.mark.parametrize("entry", INDEX, ids=lambda entry: entry["file"])
def test_recording(entry, provider):
    data, status = (RECORDINGS_DIRECTORY / entry["file"]).read_bytes(), entry["http_status"]
    target, rng = build_model(entry["protocol"], entry["provider"], entry["model"]), random.Random(entry["file"])
    provider.set_responses(target.id, MockResponse(status=status, raw=split_randomly(data, rng)))
    outcomes = [send_request(provider, build_request(target))]
    if status == 200:
        step = 1 if len(data) < 20_000 else 61
        outcomes.append(decode_chunks(target, *(data[offset : offset + step] for offset in range(0, len(data), step))))
        outcomes += [decode_chunks(target, data), decode_chunks(target, *split_randomly(data, rng, 300))]
    expected = entry["expected"]
    for outcome in outcomes:
        assert bool(outcome.failure) == expected["failed"], outcome.failure
        for kind in ("text", "reasoning"):
            assert "".join(get_text(outcome, kind).split()) == "".join(expected[kind].split())
        assert get_tool_calls(outcome) == [
            (tool_call["name"], tool_call["arguments"]) for tool_call in expected["tool_calls"]
        ]
        counts = outcome.usage and {name: getattr(outcome.usage, name) or 0 for name in expected["usage"]}
        assert counts == expected["usage"]
        assert outcome.usage_is_final == bool(counts)
        cost = expected["reported_cost"]
        assert outcome.receipt.reported_usd == (None if cost is None else Decimal(str(cost)))
        assert outcome.parts == outcomes[0].parts
        if cost is None:
            assert set(outcome.receipt.unpriced_counts) == {name for name in BILLED_TOOLS if name.encode() in data}
        has_citations = any(part.type == "text" and part.citations for part in outcome.parts)
        assert has_citations == any(name.encode() in data for name in CITATION_FIELDS)
