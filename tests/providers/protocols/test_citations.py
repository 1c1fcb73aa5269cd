"""Citations are kept on every protocol that has them, shown, and exported."""

import json

import pyromark
import pytest

from branchbook.core.messages import Citation
from tests.providers.protocols.request_fixtures import build_chat_stream, build_model, build_sse, decode_chunks
from tests.support.mock_provider import MockResponse

URL, TITLE = "https://tides.example/north-pier", "Tides"
SOURCE = {"url": URL, "title": TITLE}
TEXT = "At noon[1]."


def build_gemini_stream(**fields):
    return build_sse({"candidates": [{"content": {"parts": [{"text": TEXT}]}, "finishReason": "STOP", **fields}]})


def build_cited_stream(*sources):
    annotations = [{"type": "url_citation", "url_citation": source} for source in sources]
    return build_chat_stream(TEXT, {"annotations": annotations}, usage={"prompt_tokens": 10, "completion_tokens": 5})


MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": TEXT, "annotations": [SOURCE]}]}
STREAMS = [
    ("openai-chat", build_cited_stream(SOURCE, SOURCE)),
    ("openai-chat", build_sse({"citations": [URL], "search_results": [SOURCE]}) + build_chat_stream(TEXT)),
    ("openai-chat", build_sse({"web_search": [{"link": URL, "title": TITLE}]}) + build_chat_stream(TEXT)),
    ("openai-chat", build_sse({"search_info": {"search_results": [SOURCE]}}) + build_chat_stream(TEXT)),
    ("openai-chat", build_sse({"venice_parameters": {"web_search_citations": [SOURCE]}}) + build_chat_stream(TEXT)),
    (
        "openai-responses",
        build_sse(
            {"type": "response.output_item.done", "item": {"type": "search_results", "results": [SOURCE]}},
            {"type": "response.output_text.delta", "delta": TEXT},
            {"type": "response.completed", "response": {}},
        ),
    ),
    ("openai-chat", json.dumps({"choices": [{"message": {"content": TEXT, "annotations": [SOURCE]}}]}).encode()),
    ("openai-responses", build_sse({"type": "response.completed", "response": {"output": [MESSAGE]}})),
    (
        "openai-responses",
        build_sse(
            {"type": "response.output_text.delta", "delta": TEXT},
            {"type": "response.output_text.annotation.added", "annotation": SOURCE},
            {"type": "response.completed", "response": {}},
        ),
    ),
    (
        "anthropic",
        build_sse(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "citations_delta", "citation": SOURCE}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
            {"type": "message_stop"},
        ),
    ),
    ("gemini", build_gemini_stream(groundingMetadata={"groundingChunks": [{"web": {"uri": URL, "title": TITLE}}]})),
    ("gemini", build_gemini_stream(citationMetadata={"citationSources": [{"uri": URL, "title": TITLE}]})),
]


@pytest.mark.parametrize(("protocol", "stream"), STREAMS, ids=range(len(STREAMS)))
def test_a_citation_is_kept_once(protocol, stream):
    outcome = decode_chunks(build_model(protocol), stream)
    assert outcome.failure is None
    assert [(part.text, part.citations) for part in outcome.parts] == [(TEXT, (Citation(**SOURCE),))]


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", "data:text/html,x", "//tides.example", "https://a.example/\x1b[2J", "https://"]
)
def test_only_an_http_url_is_a_link(url):
    assert Citation(url=url).safe_url is None


def test_a_duplicate_in_a_numbered_list_does_not_shift_later_indexes():
    urls = [URL, URL, "https://moon.example"]
    outcome = decode_chunks(
        build_model(), build_sse({"citations": urls}, {"citations": urls}) + build_chat_stream("At noon[3].")
    )
    assert [citation.url for citation in outcome.parts[0].citations] == urls


def test_the_host_excludes_a_user_name():
    assert Citation(url="https://bank.example@tides.example/a").host == "tides.example"


def test_citations_are_printed_and_are_not_sent_back(cli, provider):
    provider.set_responses("oak", MockResponse(raw=[build_cited_stream(SOURCE)]))
    output, _ = cli.run("ask", "When?", "-m", "chat/oak")
    assert f"[1] {TITLE} ({URL})" in output
    assert "Cost is estimated. The provider reported usage that has no known rate: web search." in output
    [reply] = cli.run_json("ask", "Why?", "--notebook", output.split("--notebook ")[1].split()[0])["replies"]
    assert reply["citations"] == [SOURCE]
    assert URL not in json.dumps(provider.requests[-1].body)


def test_citations_are_exported_with_safe_links(workspace, provider, tmp_path):
    hostile = {"url": "javascript:alert(1)", "title": "<img src=x>](javascript:alert(2))"}
    provider.set_responses("oak", MockResponse(raw=[build_cited_stream(SOURCE, hostile)]))
    notebook = workspace.ask("When?", ["chat/oak"]).notebook
    exported = {}
    for extension in ("md", "html", "csv", "json"):
        workspace.exports.save(notebook, path := tmp_path / f"tides.{extension}")
        exported[extension] = path.read_text("utf-8")
        assert URL in exported[extension], extension
    assert f"1. [{TITLE}]({URL})" in exported["md"]
    assert f'<a href="{URL}"' in exported["html"]
    for html in (exported["html"], pyromark.html(exported["md"])):
        assert 'href="javascript' not in html
        assert "<img src=x>" not in html
