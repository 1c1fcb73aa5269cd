"""A model's own reply is replayed as its protocol requires, in a form that the official SDK's types accept."""

import subprocess
import sys
from base64 import b64decode

import pytest

from branchbook.core.messages import (
    AssistantMessage,
    Image,
    Reasoning,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from branchbook.core.settings import Tool
from branchbook.providers.protocols.registry import encode_request
from tests.providers.protocols.request_fixtures import (
    build_chat_stream,
    build_model,
    build_request,
    build_user_message,
    decode_chunks,
    send_request,
)
from tests.support import ROOT
from tests.support.mock_provider import MockProvider, MockResponse, create_signature
from tests.support.request_validators.sdks import validate_body

IMAGE = Image(name="a.png", digest="d", size=1, media_type="image/png", width=1, height=1)
TOOLS = [Tool(name="tide", description="Tides")]
SIGNATURE = create_signature("oak", "Need data")
FOREIGN_LOOP = [
    build_user_message("Tides?"),
    AssistantMessage(parts=(ToolCall(id="a", name="tide", arguments={}), ToolCall(id="b", name="tide", arguments={}))),
    ToolMessage(results=tuple(ToolResult(call_id=call_id, name="tide", text="Low") for call_id in "ab")),
]


@pytest.fixture(scope="module")
def build_second_request():
    with MockProvider() as provider:
        provider.set_responses("oak", MockResponse("Let me look.", "Need data", [("tide", {"pier": "North"})]))

        def build_body(target, **settings):
            parts = send_request(provider, build_request(target)).parts
            result = ToolResult(call_id=parts[-1].id, name="tide", text="Low", images=(IMAGE,))
            prompt = UserMessage(parts=(Text(text="Tides?"), IMAGE))
            history = [prompt, AssistantMessage(parts=parts), ToolMessage(results=(result,))]
            next_request = build_request(target, history, "Be brief.", TOOLS, {"d": "QUJD"}, **settings)
            assert encode_request(next_request) == encode_request(next_request)
            return encode_request(next_request).body

        yield build_body


def test_anthropic(build_second_request):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    body = build_second_request(build_model("anthropic", "anthropic"), effort="low", cache="long", stop=("x",))
    _, reply, results = body["messages"]
    assert reply["content"][0] == {"type": "thinking", "thinking": "Need data", "signature": SIGNATURE}
    assert results["content"][0]["tool_use_id"] == reply["content"][2]["id"]
    assert results["content"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert body["thinking"]["type"] == "enabled"
    assert validate_body(MessageCreateParamsStreaming, body) == body


def test_responses(build_second_request):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    body = build_second_request(build_model("openai-responses", "openai"), effort="low", tool_choice="tide")
    _, reasoning, message, function_call, output = body["input"]
    assert (reasoning["encrypted_content"], reasoning["summary"][0]["text"]) == (SIGNATURE, "Need data")
    assert (message["id"][:4], function_call["id"][:3]) == ("msg_", "fc_")
    assert output["call_id"] == function_call["call_id"]
    assert validate_body(ResponseCreateParamsStreaming, body) == body


def test_chat(build_second_request):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    body = build_second_request(build_model("openai-chat", "openai"), effort="low", tool_choice="tide", max_tokens=9)
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "tool"]
    assert validate_body(CompletionCreateParamsStreaming, body) == body
    assert build_second_request(build_model(provider="deepseek"))["messages"][2]["reasoning_content"] == "Need data"
    assert build_second_request(build_model(provider="mistral"))["messages"][2]["content"][0]["type"] == "thinking"


def test_gemini(build_second_request):
    from google.genai import types

    body = build_second_request(build_model("gemini", "google"), effort="low", tool_choice="tide", seed=1)
    text, function_call = body["contents"][1]["parts"]
    assert (text, function_call["thoughtSignature"]) == ({"text": "Let me look."}, SIGNATURE)
    contents = [types.Content.model_validate(content) for content in body["contents"]]
    assert contents[2].parts[0].function_response.response == {"output": "Low"}
    tool_fields = {name: body[name] for name in ("tools", "toolConfig")}
    assert types.GenerateContentConfig.model_validate(body["generationConfig"] | tool_fields).seed == 1


def test_ollama(build_second_request):
    from ollama._types import Message

    messages = build_second_request(build_model("ollama", "ollama"))["messages"]
    reply = Message.model_validate(messages[2])
    assert (reply.thinking, reply.tool_calls[0].function.arguments) == ("Need data", {"pier": "North"})
    assert (messages[1]["images"], messages[3]["tool_name"]) == (["QUJD"], "tide")


def test_gemini_gets_the_placeholder_on_a_foreign_steps_first_call():
    encoded = encode_request(
        build_request(build_model("gemini", "google", "gemini-3-flash"), FOREIGN_LOOP, tools=TOOLS)
    )
    first, second = encoded.body["contents"][1]["parts"]
    assert b64decode(first["thoughtSignature"]) == b"skip_thought_signature_validator"
    assert "thoughtSignature" not in second
    assert "placeholder" in encoded.adaptations[0]


def test_deepseek_gets_empty_reasoning_on_a_foreign_turn():
    body = encode_request(build_request(build_model(provider="deepseek"), FOREIGN_LOOP, tools=TOOLS)).body
    assert body["messages"][1]["reasoning_content"] == ""


def test_budget_thinking_waits_for_a_foreign_tool_loop_to_end():
    haiku = build_model("anthropic", "anthropic", "claude-haiku-4-5")
    assert "thinking" not in encode_request(build_request(haiku, FOREIGN_LOOP, tools=TOOLS, effort="low")).body
    finished_history = [*FOREIGN_LOOP, AssistantMessage(parts=(Text(text="Low."),)), build_user_message("Why?")]
    assert "thinking" in encode_request(build_request(haiku, finished_history, tools=TOOLS, effort="low")).body


def test_only_signed_thinking_is_replayed_even_without_text():
    parts = Reasoning(text="", native={"signature": "s"}), Reasoning(text="Unsigned"), Text(text="Yes")
    encoded = encode_request(
        build_request(
            build_model("anthropic"), [build_user_message("A"), AssistantMessage(parts=parts), build_user_message("B")]
        )
    )
    assert [block["type"] for block in encoded.body["messages"][1]["content"]] == ["thinking", "text"]
    assert "1 block" in encoded.adaptations[0]


def test_responses_reasoning_with_nothing_after_it_is_not_sent():
    parts = Text(text="Yes", native={"id": "msg_1"}), Reasoning(text="", native={"encrypted_content": "e"})
    items = encode_request(
        build_request(build_model("openai-responses"), [build_user_message("A"), AssistantMessage(parts=parts)])
    ).body["input"]
    assert items[1:] == [{"type": "message", "role": "assistant", "content": "Yes"}]


def test_openrouter_details_are_merged_except_the_encrypted():
    text, secret = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0}
    details = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "s"}]
    details += [secret | {"data": "x"}, secret | {"data": "y"}]
    target = build_model(provider="openrouter")
    deltas = ({"reasoning": detail.get("text"), "reasoning_details": [detail]} for detail in details)
    reply = AssistantMessage(parts=decode_chunks(target, build_chat_stream(*deltas, "Yes")).parts)
    sent = encode_request(build_request(target, [build_user_message("A"), reply])).body["messages"][1]
    assert sent["reasoning_details"] == [text | {"text": "ab", "signature": "s"}, *details[3:]]


def test_a_process_imports_only_the_protocol_that_it_uses():
    script = (
        "import sys; from tests.providers.protocols.request_fixtures import *; "
        "CallAttempt(build_request(build_model('gemini')));"
        "print(*sorted(name for name in sys.modules if name.endswith('.decode')))"
    )
    root = ROOT
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root, check=True)
    assert result.stdout.split() == ["branchbook.providers.protocols.gemini.decode"]
