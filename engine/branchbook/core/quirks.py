"""Deviations of one host and model from the standard form of their protocol."""

from typing import Literal

from branchbook.core.base_model import FrozenModel
from branchbook.core.settings import Effort

CapField = Literal["max_tokens", "max_completion_tokens"]
TemperatureRule = Literal["used", "rejected", "rejected_if_reasoning", "ignored", "ignored_if_reasoning"]
SchemaRule = Literal["used", "rejected", "rejected_with_tools", "json_only"]


class Quirks(FrozenModel):
    """Declared as data, never guessed from a URL."""

    # Reasoning arrives inside the text, between <think> and </think>.
    think_tags: bool = False
    # The model reasons when no effort is set.
    reasons_by_default: bool = False
    # The supported effort levels, which override the catalog's, and the rejected ones.
    efforts: tuple[Effort, ...] = ()
    rejected_efforts: tuple[Effort, ...] = ()
    # An effort is sent as a named level, as a number of tokens, as both, or only as "on".
    effort_as: Literal["level", "budget", "budget_and_level", "switch"] = "level"

    temperature: TemperatureRule = "used"
    max_temperature: float = 2
    max_stops: int | None = None
    ignores_seed: bool = False
    json_schema: SchemaRule = "used"
    forced_tool: Literal["used", "rejected", "rejected_if_reasoning", "rejected_by_name"] = "used"
    # How OpenAI's two protocols control the prompt cache: not at all, by `prompt_cache_options`, or as Claude does.
    cache: Literal["automatic", "options", "cache_control"] = "automatic"
    # A 400 with no body means that the input is too long.
    silent_overflow: bool = False
    # Reasoning tokens are billed, but the output cap does not limit them.
    cap_excludes_reasoning: bool = False
    # For reservations: the most that one image is billed as, and the searches that a call may run implicitly.
    max_image_tokens: int | None = None
    max_web_searches: int = 0
    # The id is a user-defined deployment name, which does not identify the model.
    is_deployment: bool = False
    # Every model of the family reads images and PDFs, so an uncatalogued one is assumed to.
    multimodal: bool = False

    # History: the ids that tool calls may have, and where a tool's images go.
    call_id: str = "[A-Za-z0-9_-]{1,64}"
    result_images: Literal["inside", "inside_unless_error", "after"] = "after"
    # A user message may not directly follow tool results.
    reply_after_results: bool = False
    # Limits of one image, of one PDF, and of all the files in a request. Bytes are counted in base64.
    image_formats: tuple[str, ...] = ("png", "jpeg", "webp")
    max_image_side: int = 16_000
    max_image_bytes: int = 20_000_000
    max_pdf_pages: int = 1_000
    max_images: int = 1_500
    max_media_bytes: int = 500_000_000
    # The endpoint has no way to take a PDF, even for a model that reads them.
    rejects_pdfs: bool = False

    # Chat Completions
    cap_field: CapField = "max_tokens"
    seed_field: Literal["seed", "random_seed"] = "seed"
    # A dot denotes a nested field: `reasoning.effort`.
    effort_field: str = "reasoning_effort"
    # The field that enables and disables reasoning. Without one, "none" is sent as an ordinary level.
    thinking_switch: Literal["thinking", "kept_thinking", "enable_thinking", "reasoning", "template"] | None = None
    # The field or format in which the model's own reasoning is replayed.
    replay: Literal["reasoning_content", "reasoning", "chunks", "tags"] | None = None
    # With tools, every assistant turn needs that field, even if it is empty.
    replay_required: bool = False
    tools_exclude_reasoning: bool = False
    stream_options: bool = True
    # Gemini's signatures are sent in a call's `extra_content`.
    signed_extra_content: bool = False

    # Responses: ask for a summary of the reasoning, and for its encrypted form.
    reasoning_summary: bool = False
    encrypted_reasoning: bool = False
    # `instructions` is never cached, so the system prompt is sent as a leading `developer` message.
    system_as_developer: bool = False
    # The response's `model` repeats the deployment's name, which need not be the name of its model.
    echoes_deployment: bool = False

    # Anthropic Messages
    current_version: bool = False
    # Thinking is returned empty unless it is asked for.
    hides_thinking: bool = False
    thinking_off: Literal["disabled", "between_tools"] = "disabled"
    # A thinking block is valid only after exactly the messages that it originally followed.
    prefix_binding: bool = False
    # On every protocol, schemas are limited to the keywords that Claude takes.
    narrow_schemas: bool = False

    # Gemini: from version 3, calls are signed and have ids.
    signed_calls: bool = True
    # `Model.max_output` limits one HTTP request. The output cap is the total over all continuation requests.
    continues_output: bool = False
    # Search is billed once for a prompt, whatever the number of queries.
    search_billed_per_prompt: bool = False
