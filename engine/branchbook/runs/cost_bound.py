"""An upper bound on a request's cost, as a function of its output cap."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from math import ceil

from branchbook.core.call import Receipt, Request
from branchbook.core.json_codec import dumps
from branchbook.core.messages import Image, Pdf
from branchbook.core.model import Model
from branchbook.core.settings import Settings
from branchbook.core.usage import Usage
from branchbook.providers.catalog.pricing import compute_call_cost, find_costliest_model
from branchbook.providers.history.builder import iter_attachments
from branchbook.providers.history.token_estimation import estimate_request_tokens
from branchbook.providers.protocols.encoded_request import EncodedRequest
from branchbook.providers.protocols.settings_adapter import THINKING_BUDGETS

# Input that providers add: a chat template, and instructions for tools or a schema.
_TEMPLATE_TOKENS, _TOOL_INSTRUCTION_TOKENS = 200, 1_000
# An image costs at most a base, plus a token for each 16 x 16 patch until the provider scales it down.
_IMAGE_BASE_TOKENS, _PIXELS_PER_PATCH, _MAX_PATCHES = 2_500, 256, 16_384
# A PDF page is billed as its text and as an image.
_PDF_PAGE_TOKENS = 8_000
# Converts an estimated token count to a byte count.
MAX_TOKENS_PER_ESTIMATED_TOKEN = 4
# No request field bounds reasoning where `Quirks.cap_excludes_reasoning` is set.
_UNCAPPED_REASONING_TOKENS = 32_768
# Sent when neither the lane nor the model's metadata gives a cap.
_DEFAULT_CAP = 32_768
# Below these, a reply would be paid for and be useless. Anthropic rejects a thinking budget under a cap of 1,025.
_MIN_CAP, _MIN_REASONING_CAP, _MIN_THINKING_BUDGET_CAP = 256, 1_024, 2_048
# OpenAI's Responses API raises a lower cap to this.
_MIN_BILLED_CAP = 16
# An account's defaults can select these without a request field.
_SERVICE_LEVELS = (Receipt(), Receipt(service={"service_tier": "priority"}), Receipt(service={"inference_geo": "us"}))
_MILLION = 1_000_000


@dataclass(frozen=True)
class CostBound:
    input_tokens: int
    # Everything that the cap does not limit.
    fixed_usd: Decimal
    usd_per_token: Decimal
    # The cap when the budget is ample, and the lowest cap that is worth sending.
    max_cap: int
    min_cap: int
    # The output limit that applies without a spending limit. None if it is unknown.
    native_cap: int | None
    # The lowest cap that leaves a thinking budget unchanged, or 0.
    thinking_cap: int

    def compute_usd(self, cap: int) -> Decimal:
        return self.fixed_usd + self.usd_per_token * max(cap, _MIN_BILLED_CAP)

    def compute_cap(self, usd: Decimal) -> int:
        """The highest cap, up to `max_cap`, that `usd` covers. 0 if it covers none."""
        if usd >= self.compute_usd(self.max_cap):
            return self.max_cap
        return int((usd - self.fixed_usd) / self.usd_per_token) if usd >= self.compute_usd(0) else 0


def compute_request_bound(request: Request, encoded: EncodedRequest, timestamp: datetime) -> CostBound | None:
    """None if the model has no known price."""
    model, settings = request.model, request.settings
    if encoded.required_cap and settings.max_tokens is None:
        settings = settings.copy_with(max_tokens=encoded.required_cap)
    return compute_call_bound(
        model, settings, estimate_request_tokens(request), timestamp, _bound_input_tokens(request, encoded)
    )


def compute_call_bound(
    model: Model, settings: Settings, estimated_tokens: int, timestamp: datetime, input_tokens: int | None = None
) -> CostBound | None:
    """`input_tokens` is an upper bound on the input. Without it, one is derived from `estimated_tokens`."""
    if input_tokens is None:
        input_tokens = estimated_tokens * MAX_TOKENS_PER_ESTIMATED_TOKEN + _TEMPLATE_TOKENS
    if model.window_source in ("catalogue", "live"):
        input_tokens = min(input_tokens, model.context_window)
    input_usd = _price_worst_case(model, settings, input_tokens, 0, timestamp)
    total_usd = _price_worst_case(model, settings, input_tokens, _MILLION, timestamp)
    if input_usd is None or total_usd is None:
        return None
    usd_per_token, quirks = (total_usd - input_usd) / _MILLION, model.quirks
    is_reasoning = quirks.reasons_by_default if settings.effort is None else settings.effort != "none"
    if quirks.cap_excludes_reasoning and model.reasoning and settings.effort != "none":
        input_usd += usd_per_token * _UNCAPPED_REASONING_TOKENS
    has_budget = is_reasoning and settings.effort is not None and quirks.effort_as.startswith("budget")
    min_cap = _MIN_THINKING_BUDGET_CAP if has_budget else _MIN_REASONING_CAP if is_reasoning else _MIN_CAP
    thinking_cap = ceil(THINKING_BUDGETS[settings.effort] * 4 / 3) if has_budget and settings.effort else 0
    model_cap = model.max_output if model.known and not quirks.continues_output else None
    native_cap = min(filter(None, (settings.max_tokens, model_cap)), default=None)
    max_cap = native_cap if native_cap and settings.max_tokens else _choose_default_cap(model, estimated_tokens)
    return CostBound(input_tokens, input_usd, usd_per_token, max_cap, min(min_cap, max_cap), native_cap, thinking_cap)


def _choose_default_cap(model: Model, estimated_tokens: int) -> int:
    """Some hosts reject a request whose input and cap together exceed the window."""
    free_tokens = max(_MIN_REASONING_CAP, model.context_window - estimated_tokens * 11 // 10)
    return max(1, min(model.max_output or _DEFAULT_CAP, model.context_window // 2, free_tokens))


def _bound_input_tokens(request: Request, encoded: EncodedRequest) -> int:
    """No tokeniser produces more than one token per UTF-8 byte, whatever the script or the density of digits."""
    tokens = len(dumps(encoded.body)) + _TEMPLATE_TOKENS
    if request.tools or request.settings.json_schema is not None:
        tokens += _TOOL_INSTRUCTION_TOKENS
    for part in iter_attachments(request.messages):
        if isinstance(part, Image | Pdf):
            tokens += _bound_media_tokens(part, request.model) - len(request.media.get(part.digest, ""))
    return tokens


def _bound_media_tokens(part: Image | Pdf, model: Model) -> int:
    if isinstance(part, Pdf):
        return part.pages * max(_PDF_PAGE_TOKENS, model.quirks.max_image_tokens or 0)
    patch_count = min(_MAX_PATCHES, ceil(part.width * part.height / _PIXELS_PER_PATCH))
    return model.quirks.max_image_tokens or _IMAGE_BASE_TOKENS + patch_count


def _price_worst_case(
    model: Model, settings: Settings, input_tokens: int, output_tokens: int, timestamp: datetime
) -> Decimal | None:
    """The highest price over every service level, with and without writing all of the input to the cache."""
    uncached = Usage(input_tokens=input_tokens, output_tokens=output_tokens, web_searches=model.quirks.max_web_searches)
    long_write_tokens = input_tokens if settings.cache == "long" else 0
    cache_written = uncached.copy_with(cache_write_tokens=input_tokens, cache_write_long_tokens=long_write_tokens)
    # Anthropic writes to the cache only on request. Other hosts may do so by default.
    never_writes = model.connection.provider == "anthropic" and settings.cache in (None, "off")
    usages = (uncached,) if never_writes else (uncached, cache_written)
    receipts = list(_SERVICE_LEVELS)
    if (costliest := find_costliest_model(model, timestamp)) and compute_call_cost(
        model, uncached, Receipt(), timestamp
    ).usd is not None:
        receipts += [receipt.copy_with(served_model=costliest) for receipt in _SERVICE_LEVELS]
    costs = (compute_call_cost(model, usage, receipt, timestamp) for usage in usages for receipt in receipts)
    return max((cost.usd for cost in costs if cost.usd is not None), default=None)
