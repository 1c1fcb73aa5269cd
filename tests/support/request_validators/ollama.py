"""Validation rules of Ollama's native API."""


def find_violations(request):
    body = request.body
    if not body.get("model"):
        yield "model is required"
    if request.matches_model("unpulled"):
        yield f"model '{request.model}' not found"
    think = body.get("think", False)
    if think not in (True, False, "low", "medium", "high", "max"):
        yield "invalid think value"
    if think and not request.matches_model("qwen3|gpt-oss|deepseek"):
        yield "this model does not support thinking"
    if "tools" in body and request.matches_model("gemma3"):
        yield "this model does not support tools"
    for message in body["messages"]:
        arguments = [call["function"]["arguments"] for call in message.get("tool_calls", ())]
        if not isinstance(message.get("content", ""), str) or not all(isinstance(item, dict) for item in arguments):
            yield "json: cannot unmarshal"
        for image in message.get("images", ()):
            yield from request.check_image(None, image)
