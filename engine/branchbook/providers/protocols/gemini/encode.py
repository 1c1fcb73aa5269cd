"""Encodes a request for Gemini."""

from urllib.parse import quote

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.messages import AssistantMessage, Image, Pdf, ToolMessage
from branchbook.providers.protocols.decoder import Continuation
from branchbook.providers.protocols.encoded_request import (
    PLACEHOLDER_SIGNATURE,
    EncodedRequest,
    append_turn,
    build_tool_declaration,
    describe_placeholder_signatures,
    get_media_type,
    omit_none,
)
from branchbook.providers.protocols.schemas import adapt_for_gemini
from branchbook.providers.protocols.settings_adapter import THINKING_BUDGETS, SettingsAdapter

_TOOL_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def encode(request: Request) -> EncodedRequest:
    adapter = SettingsAdapter(request)
    adapter.omit_cache_setting()
    if not -(2**31) <= (adapter.settings.seed or 0) < 2**31:
        adapter.omit_setting("seed", "Gemini takes only seeds of 32 bits")
    if adapter.settings.effort == "max" and request.model.quirks.effort_as == "level":
        adapter.change_setting("effort", "xhigh", "that is Gemini's highest level")
    adapter.adapt_remaining_settings()
    settings, schema = adapter.settings, adapter.settings.json_schema
    generation = omit_none(
        maxOutputTokens=settings.max_tokens,
        temperature=settings.temperature,
        stopSequences=list(settings.stop) or None,
        seed=settings.seed,
        responseMimeType=None if schema is None else "application/json",
        responseJsonSchema=None if schema is None else adapt_for_gemini(schema),
        thinkingConfig=_encode_thinking(request, adapter),
    )
    functions = [
        build_tool_declaration(tool, parametersJsonSchema=adapt_for_gemini(tool.parameters)) for tool in request.tools
    ]
    body = omit_none(
        systemInstruction={"parts": [{"text": request.system}]} if request.system else None,
        contents=_encode_contents(request, adapter.adaptations),
        generationConfig=generation or None,
        tools=[{"functionDeclarations": functions}] if functions else None,
        toolConfig=_encode_tool_config(settings.tool_choice),
    )
    name = quote(request.model.id.removeprefix("models/"), safe="", errors="replace")
    return EncodedRequest(f"/models/{name}:streamGenerateContent?alt=sse", {}, body, tuple(adapter.adaptations))


def encode_continuation(body: Json, continuation: Continuation) -> Json:
    """The original `body` with the token that resumes its reply. The partial output is not sent back."""
    body = body | {"continuationToken": continuation.token}
    if (cap := continuation.max_tokens) is not None:
        config = body["generationConfig"]
        body["generationConfig"] = config | {"maxOutputTokens": min(cap, config["maxOutputTokens"])}
    return body


def _encode_thinking(request: Request, adapter: SettingsAdapter) -> Json | None:
    effort = adapter.settings.effort
    if effort is None:
        return {"includeThoughts": True} if request.model.reasoning else None
    if effort == "none":
        return {"thinkingBudget": 0}
    if request.model.quirks.effort_as == "budget":
        return {"thinkingBudget": THINKING_BUDGETS[effort], "includeThoughts": True}
    return {"thinkingLevel": effort.upper(), "includeThoughts": True}


def _encode_tool_config(choice: str | None) -> Json | None:
    if choice is None:
        return None
    mode = {"mode": _TOOL_MODES[choice]} if choice in _TOOL_MODES else {"mode": "ANY", "allowedFunctionNames": [choice]}
    return {"functionCallingConfig": mode}


def _encode_contents(request: Request, adaptations: list[str]) -> list[Json]:
    turns: list[Json] = []
    unsigned_count = 0
    for message in request.messages:
        if message.role == "assistant":
            parts = _encode_model_parts(request, message)
            first_call = next((part for part in parts if "functionCall" in part), None)
            if first_call and "thoughtSignature" not in first_call and request.model.quirks.signed_calls:
                first_call["thoughtSignature"] = PLACEHOLDER_SIGNATURE
                unsigned_count += 1
            append_turn(turns, "model", "parts", parts)
        elif message.role == "tool":
            turns.append({"role": "user", "parts": _encode_tool_results(request, message)})
        else:
            parts = [
                {"text": part.text} if part.type == "text" else _encode_media(request, part)
                for part in message.parts
                if part.type == "text" or part.type == "image" or part.type == "pdf"
            ]
            # Not merged with the previous turn, because function responses must be alone in theirs.
            turns.append({"role": "user", "parts": parts})
    adaptations += describe_placeholder_signatures(unsigned_count)
    return turns


def _encode_model_parts(request: Request, message: AssistantMessage) -> list[Json]:
    parts: list[Json] = []
    for part in message.parts:
        encoded_part: Json
        if part.type == "tool_call":
            encoded_part = {
                "functionCall": {**_encode_call_id(request, part.id), "name": part.name, "args": part.arguments}
            }
        elif part.type == "text" and (part.text or part.native):
            encoded_part = {"text": part.text}
        elif part.type == "reasoning" and part.native:
            # Unsigned thoughts are only summaries, which would be paid for again as input.
            encoded_part = {"text": part.text, "thought": True}
        else:
            continue
        if part.native and (signature := part.native.get("signature")):
            encoded_part["thoughtSignature"] = signature
        parts.append(encoded_part)
    return parts


def _encode_tool_results(request: Request, message: ToolMessage) -> list[Json]:
    responses: list[Json] = []
    for result in message.results:
        # As text, a `$ref` in a result cannot be misread as a reference to a part.
        output = {"error" if result.is_error else "output": result.text}
        response = {**_encode_call_id(request, result.call_id), "name": result.name, "response": output}
        if result.images:
            response["parts"] = [_encode_media(request, image) for image in result.images]
        responses.append({"functionResponse": response})
    return responses


def _encode_call_id(request: Request, call_id: str) -> Json:
    return {"id": call_id} if request.model.quirks.signed_calls else {}


def _encode_media(request: Request, part: Image | Pdf) -> Json:
    return {"inlineData": {"mimeType": get_media_type(part), "data": request.media[part.digest]}}
