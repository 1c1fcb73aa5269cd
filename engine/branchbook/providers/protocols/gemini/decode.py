"""Decodes a Gemini stream."""

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.json_codec import as_string, get_path, read_count, sum_counts
from branchbook.core.usage import Usage, sum_usages
from branchbook.providers.protocols.decoder import Continuation, Decoder
from branchbook.providers.protocols.errors import ProviderError
from branchbook.providers.protocols.reply_accumulator import BlockKind
from branchbook.providers.protocols.stream_parser import ParserFactory
from branchbook.providers.protocols.usage_fields import UsageReport, find_unknown_counts

_MAX_CONTINUATIONS = 64
# The modalities that are billed at the text rate, by the field that lists a count for each modality.
_TEXT_RATE_MODALITIES = {
    **dict.fromkeys(
        ("promptTokensDetails", "cacheTokensDetails", "toolUsePromptTokensDetails"),
        ("TEXT", "IMAGE", "VIDEO", "DOCUMENT"),
    ),
    "candidatesTokensDetails": ("TEXT",),
}
_INPUT_COUNTS = ("promptTokenCount", "toolUsePromptTokenCount")
_OUTPUT_COUNTS = ("candidatesTokenCount", "thoughtsTokenCount")
_KNOWN_PATHS = {*_INPUT_COUNTS, *_OUTPUT_COUNTS, *_TEXT_RATE_MODALITIES, "cachedContentTokenCount", "totalTokenCount"}


class StreamDecoder(Decoder):
    def __init__(self, request: Request, create_parser: ParserFactory) -> None:
        super().__init__(request, create_parser)
        # The key of the unsigned text or reasoning block that the next delta of its kind extends.
        self._open_block_key: tuple[BlockKind, int] | None = None
        self._raw_usage: Json = {}
        self._has_pending_usage = False
        self._search_queries: set[str] = set()
        self._continuation_token: str | None = None
        # The usage of each earlier request of this reply, and of the current one.
        self._earlier_usages: list[Usage] = []
        self._request_usage = Usage()

    def read_event(self, event: Json) -> None:
        if self.receipt.served_model is None and "modelVersion" in event:
            self.set_response_metadata(event["modelVersion"], event.get("responseId"))
        if candidates := event.get("candidates"):
            self._read_candidate(candidates[0])
        elif reason := get_path(event, "promptFeedback", "blockReason"):
            self.set_stop_reason(reason)
            self.deferred_error = ProviderError("refused", f"The provider blocked the prompt ({reason})")
            self.is_complete = True
        if counts := event.get("usageMetadata"):
            # Every event has running totals. They are converted for the first, and then when the stream stops.
            self._raw_usage |= counts
            self._has_pending_usage = True
        if self.is_complete or self.usage is None:
            self._update_usage()

    def finish(self) -> None:
        super().finish()
        if self.receipt.stop_reason == "CONTINUATION" and self._continuation_token:
            self.continuation = self._plan_continuation(self._continuation_token)

    def resume(self) -> None:
        super().resume()
        self.add_billable_events(*self.receipt.unpriced_counts)
        self._earlier_usages.append(self._request_usage)
        self._raw_usage, self._search_queries, self._continuation_token, self._request_usage = {}, set(), None, Usage()

    def _plan_continuation(self, token: str) -> Continuation | None:
        """None if the output cap is exhausted. Google applies the cap to the total output of all requests."""
        usages, last_usage = [*self._earlier_usages, self._request_usage], self._request_usage
        cap = self.request.settings.max_tokens
        if self.request.is_cap_reserved:
            if cap is None or last_usage.input_tokens is None:
                return None
            next_input = last_usage.input_tokens + (last_usage.output_tokens or 0)
            cap -= next_input + sum(usage.input_tokens or 0 for usage in usages[1:])
        is_cap_exhausted = cap is not None and cap <= sum(usage.output_tokens or 0 for usage in usages)
        return None if is_cap_exhausted or len(usages) > _MAX_CONTINUATIONS else Continuation(token, cap)

    def flush(self) -> None:
        super().flush()
        self._update_usage()

    def _read_candidate(self, candidate: Json) -> None:
        if content := candidate.get("content"):
            for part in content.get("parts") or ():
                self._read_part(part)
        if grounding := candidate.get("groundingMetadata"):
            self._search_queries.update(filter(None, grounding.get("webSearchQueries") or ()))
            self.add_citations(grounding.get("groundingChunks"))
        if recitations := candidate.get("citationMetadata"):
            self.add_citations(recitations.get("citationSources") or recitations.get("citations"))
        if "continuationToken" in candidate:
            self._continuation_token = as_string(candidate["continuationToken"])
        if reason := candidate.get("finishReason"):
            self.set_stop_reason(reason, candidate.get("finishMessage"))
            self.is_complete = True

    def _read_part(self, part: Json) -> None:
        accumulator, signature = self.accumulator, part.get("thoughtSignature")
        native = {"signature": as_string(signature)} if signature else None
        if "text" in part:
            kind: BlockKind = "reasoning" if part.get("thought") else "text"
            if native or self._open_block_key is None or self._open_block_key[0] != kind:
                self._open_block_key = (kind, len(accumulator.blocks))
            accumulator.write(self._open_block_key, kind, part["text"])
            # A signature must be replayed on the same part that it arrived on, so that part is never merged.
            if native:
                accumulator.ensure_block(self._open_block_key, kind).native, self._open_block_key = native, None
        elif call := part.get("functionCall"):
            self.add_tool_call(call.get("id"), call.get("name"), call.get("args"), native)
            self._open_block_key = None
        elif media_type := as_string(get_path(part, "inlineData", "mimeType")):
            accumulator.ensure_block(len(accumulator.blocks), "unknown").name, self._open_block_key = media_type, None

    def _update_usage(self) -> None:
        if not self._has_pending_usage:
            self.usage_is_final = self.is_complete and self.usage is not None and bool(self._raw_usage)
            return
        self._has_pending_usage, raw = False, self._raw_usage
        generated_tokens = sum_counts(*(read_count(raw, name) for name in _OUTPUT_COUNTS))
        search_count = (
            min(1, len(self._search_queries))
            if self.request.model.quirks.search_billed_per_prompt
            else len(self._search_queries)
        )
        usage = self._request_usage = Usage(
            input_tokens=sum_counts(*(read_count(raw, name) for name in _INPUT_COUNTS)),
            cache_read_tokens=read_count(raw, "cachedContentTokenCount"),
            # Gemini omits zeros, so an empty reply has no output count.
            output_tokens=0
            if generated_tokens is None and self.is_complete and not self.accumulator.blocks
            else generated_tokens,
            reasoning_tokens=read_count(raw, "thoughtsTokenCount"),
            web_searches=search_count or None,
        )
        report = UsageReport(usage, _find_unpriced_counts(raw, usage))
        if self._earlier_usages:
            usages = (*self._earlier_usages, usage.copy_with(output_tokens=usage.output_tokens or 0))
            report = UsageReport(sum_usages(usages), report.unpriced_counts, usages)
        self.set_usage(report, raw, self.is_complete)
        self.set_service_levels(service_tier=raw.get("serviceTier"))


def _find_unpriced_counts(raw: Json, usage: Usage) -> tuple[str, ...]:
    paths = [
        f"{field}.{detail.get('modality')}"
        for field, modalities in _TEXT_RATE_MODALITIES.items()
        for detail in raw.get(field) or ()
        if read_count(detail, "tokenCount") and detail.get("modality", "TEXT") not in modalities
    ]
    if (read_count(raw, "totalTokenCount") or 0) > (sum_counts(usage.input_tokens, usage.output_tokens) or 0):
        paths.append("totalTokenCount")
    return (*find_unknown_counts(raw, _KNOWN_PATHS), *paths)
