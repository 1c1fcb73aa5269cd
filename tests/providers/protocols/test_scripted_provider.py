"""The official SDKs can parse the mock provider's responses, which validates the mock."""

import pytest

from branchbook.core.usage import Usage
from tests.support.mock_provider import MockProvider, MockResponse, create_signature

MESSAGES = [{"role": "user", "content": "Tides?"}]


@pytest.fixture(scope="module")
def provider():
    with MockProvider() as provider:
        usage = Usage(input_tokens=30, cache_read_tokens=20, output_tokens=9, reasoning_tokens=2)
        provider.set_responses("oak", MockResponse("Let me look.", "Need data", [("tide", {"pier": "North"})], usage))
        yield provider


def test_openai_reads_chat(provider):
    import openai

    client = openai.OpenAI(base_url=provider.get_base_url("openai-chat"), api_key="k")
    with client.chat.completions.stream(model="oak", messages=MESSAGES) as stream:
        reply = stream.get_final_completion()
    assert reply.choices[0].message.content == "Let me look."
    assert reply.choices[0].message.tool_calls[0].function.arguments == '{"pier":"North"}'
    assert reply.usage.prompt_tokens == 30
    assert [model.id for model in client.models.list()] == ["oak"]


def test_openai_reads_responses(provider):
    import openai

    client = openai.OpenAI(base_url=provider.get_base_url("openai-responses"), api_key="k")
    with client.responses.stream(model="oak", input=MESSAGES) as stream:
        reply = stream.get_final_response()
    assert reply.output_text == "Let me look."
    assert [item.type for item in reply.output] == ["reasoning", "message", "function_call"]
    assert reply.usage.input_tokens_details.cached_tokens == 20


def test_anthropic_reads_messages(provider):
    import anthropic

    client = anthropic.Anthropic(base_url=provider.get_base_url("anthropic"), api_key="k")
    with client.messages.stream(model="oak", messages=MESSAGES, max_tokens=99) as stream:
        reply = stream.get_final_message()
    thinking, text, call = reply.content
    assert thinking.signature == create_signature("oak", "Need data")
    assert (text.text, call.input) == ("Let me look.", {"pier": "North"})
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 9)
    assert [model.id for model in client.models.list()] == ["oak"]


def test_google_reads_gemini(provider):
    from google import genai

    client = genai.Client(api_key="k", http_options={"base_url": provider.get_base_url("gemini")})
    chunks = list(client.models.generate_content_stream(model="oak", contents="Tides?"))
    parts = [part for chunk in chunks for part in chunk.parts]
    assert "".join(part.text for part in parts if part.text and not part.thought) == "Let me look."
    assert [part.function_call.args for part in parts if part.function_call] == [{"pier": "North"}]
    assert chunks[-1].usage_metadata.candidates_token_count == 7
    assert [model.name for model in client.models.list()] == ["models/oak"]


def test_ollama_reads_its_own(provider):
    import ollama

    client = ollama.Client(provider.get_base_url("ollama"))
    chunks = list(client.chat("oak", MESSAGES, stream=True))
    assert "".join(chunk.message.content for chunk in chunks) == "Let me look."
    assert chunks[-1].eval_count == 9
    assert [model.model for model in client.list().models] == ["oak"]
    assert "completion" in client.show("oak").capabilities
