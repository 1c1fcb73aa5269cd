"""Building the request for a reply, with the auxiliary calls that it may need first: image descriptions, summaries."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from branchbook.core.call import Request
from branchbook.core.context_policy import ContextPolicy
from branchbook.core.failure import Failure
from branchbook.core.formatting import format_count
from branchbook.core.hints import Hint
from branchbook.core.messages import Blobs, Image, Message, Text, UserMessage, UserPart
from branchbook.core.model import Model
from branchbook.core.reply import Purpose, Reply
from branchbook.core.settings import Settings, Tool
from branchbook.core.tree import Tree
from branchbook.providers.history import prompt_templates
from branchbook.providers.history.adapt import adapt_history
from branchbook.providers.history.builder import HistoryTurn, build_history, iter_attachments
from branchbook.providers.history.prompt_templates import format_summary
from branchbook.providers.history.token_estimation import (
    estimate_message_tokens,
    estimate_request_tokens,
    estimate_text_tokens,
)
from branchbook.providers.history.truncation import TruncationPoint, find_drop_point, find_summary_point
from branchbook.runs.active_call import ActiveCall
from branchbook.runs.call_executor import CallExecutor
from branchbook.runs.cancellation import CallFailedError
from branchbook.store.store import Store

# Estimates are approximate, so a prompt that cannot be truncated is rejected only above this multiple of the window.
_MAX_WINDOW_OVERSHOOT = 1.3
_MAX_SUMMARY_TOKENS = 2000
_WORDS_PER_TOKEN = 0.5


@dataclass(frozen=True)
class RequestAdditions:
    """The system text suffix and the tools that Branchbook adds to a request."""

    system: str = ""
    tools: tuple[Tool, ...] = ()


@dataclass(frozen=True)
class PreparedRequest:
    request: Request
    adaptations: tuple[str, ...]
    blobs: Blobs
    # Image descriptions, keyed by digest.
    descriptions: Mapping[str, str]
    # Inputs of the auxiliary calls that must precede this request: images to describe, and turns to summarise.
    undescribed_images: Sequence[Image] = ()
    unsummarised_turns: Sequence[HistoryTurn] = ()
    summary: Reply | None = None
    # Set if the request must not be sent.
    failure: Failure | None = None

    @property
    def tokens(self) -> int:
        return estimate_request_tokens(self.request)


class RequestBuilder:
    """Builds the request that `model` receives for `reply`. It calls no model."""

    def __init__(
        self,
        store: Store,
        tree: Tree,
        reply: Reply,
        model: Model,
        unsaved_blobs: Blobs | None = None,
        additions: RequestAdditions | None = None,
    ) -> None:
        self._additions = additions or RequestAdditions(reply.briefing)
        self._tree, self._reply, self._model = tree, reply, model
        self._policy = tree.notebook.context
        self._history = build_history(tree, reply)
        self._blobs = {**store.blobs.get(self._history.digests), **(unsaved_blobs or {})}
        description_calls = _index_complete_calls(tree, "description") if self._policy.describer else {}
        self._descriptions = {digest: call.text for digest, call in description_calls.items()}

    def build_untruncated(self) -> PreparedRequest:
        return self._build_from_messages(self._history.messages)

    def build(self, max_input_tokens: int | None = None) -> PreparedRequest:
        """Build the request. `max_input_tokens` lowers the token budget after a provider has reported an overflow."""
        budget = self._policy.get_token_budget(self._model, self._reply.settings)
        budget = min(budget, max_input_tokens or budget)
        prepared = self.build_untruncated()
        if (tokens := prepared.tokens) <= budget:
            return prepared
        if self._policy.when_full == "stop":
            remedy = "Choose a model with a larger window, or let the notebook summarise or drop old turns."
            return _mark_overflow(
                prepared, f"The history is about {tokens:,} tokens, and {budget:,} are allowed. {remedy}"
            )
        if len(self._history.turns) > 1:
            prepared = self._build_truncated(budget - estimate_request_tokens(replace(prepared.request, messages=())))
        window = self._model.context_window
        if self._model.window_source != "assumed" and (tokens := prepared.tokens) > window * _MAX_WINDOW_OVERSHOOT:
            return _mark_overflow(
                prepared,
                f"The latest prompt comes to about {tokens:,} tokens, and the window of {self._model.ref} is "
                f"{window:,}. Shorten it, choose a model with a larger window, or correct the window.",
                "model_settings",
            )
        return prepared

    def _build_truncated(self, token_budget: int) -> PreparedRequest:
        history_turns = self._history.turns
        sizes = [
            sum(map(estimate_message_tokens, self._build_from_messages(history_turn.messages).request.messages))
            for history_turn in history_turns
        ]
        if self._policy.when_full == "drop":
            cut = find_drop_point(sizes, token_budget)
        else:
            cut = find_summary_point(history_turns, sizes, token_budget, _index_complete_calls(self._tree, "summary"))
        retained_messages = [
            message for history_turn in history_turns[cut.dropped_count :] for message in history_turn.messages
        ]
        if cut.summary and isinstance(first := retained_messages[0], UserMessage):
            retained_messages[0] = first.copy_with(parts=(Text(text=format_summary(cut.summary.text)), *first.parts))
        prepared = self._build_from_messages(retained_messages, self._describe_cut(cut))
        if self._policy.when_full == "drop":
            return prepared
        return replace(
            prepared, unsummarised_turns=history_turns[cut.summarized_count : cut.dropped_count], summary=cut.summary
        )

    def _describe_cut(self, cut: TruncationPoint) -> str:
        turns_label = f"the oldest {format_count(cut.dropped_count, 'turn')}"
        if self._policy.when_full == "drop":
            return f"Dropped {turns_label} to fit the window"
        if cut.summary and cut.summarized_count == cut.dropped_count:
            return f"Replaced {turns_label} with a summary by {cut.summary.model}, to fit the window"
        return f"Will first summarise {turns_label}, in an extra call, to fit the window"

    def _build_from_messages(self, messages: Sequence[Message], *extra_adaptations: str) -> PreparedRequest:
        notebook, model, settings = self._tree.notebook, self._model, self._reply.settings
        tools = [*notebook.toolbox.definitions, *self._additions.tools]
        adapted = adapt_history(messages, model, self._blobs, tools, self._descriptions)
        system = notebook.system if settings.system is None else settings.system
        is_forced = settings.tool_choice not in (None, "auto", "none")
        if is_forced and notebook.toolbox.mode == "auto" and self._reply.tool_results:
            # Otherwise the model could never answer, and would be billed up to the step limit.
            settings = settings.copy_with(tool_choice=None)
            extra_adaptations += ("Tool choice was forced only on the first step",)
        request = Request(
            model=model,
            messages=adapted.messages,
            system="\n\n".join(filter(None, (system, self._additions.system))),
            tools=adapted.tools,
            settings=settings,
            media=adapted.media,
        )
        undescribed = []
        if self._policy.describer and not model.images:
            stored = (file for file in iter_attachments(messages) if file.digest in self._blobs)
            images = (file for file in stored if isinstance(file, Image))
            undescribed = [image for image in images if image.digest not in self._descriptions]
        adaptations = (*self._history.adaptations, *extra_adaptations, *adapted.adaptations)
        return PreparedRequest(request, adaptations, self._blobs, self._descriptions, undescribed)


def _index_complete_calls(tree: Tree, purpose: Purpose) -> dict[str, Reply]:
    """The complete calls with `purpose` that can be reused, keyed by subject."""
    calls = (reply for reply in tree.replies.values() if reply.purpose == purpose and reply.status == "complete")
    return {reply.subject: reply for reply in calls if reply.subject and reply.text.strip()}


def _mark_overflow(prepared: PreparedRequest, message: str, hint: Hint | None = None) -> PreparedRequest:
    return replace(prepared, failure=Failure(kind="overflow", message=f"Not sent. {message}", hint=hint))


class AuxiliaryCallRunner:
    def __init__(
        self, executor: CallExecutor, call: ActiveCall, model: Model, additions: RequestAdditions | None
    ) -> None:
        self._executor, self._call, self._model, self._additions = executor, call, model, additions
        self._services = executor.dependencies
        self._policy = ContextPolicy()

    async def prepare_request(self, max_input_tokens: int | None = None) -> PreparedRequest:
        """Make the auxiliary calls that the request depends on, and return it.

        See `RequestBuilder.build` for `max_input_tokens`.
        """
        prepared = await asyncio.to_thread(self._build_request, max_input_tokens)
        while not prepared.failure and (prepared.undescribed_images or prepared.unsummarised_turns):
            subject = _get_next_subject(prepared)
            self._call.note = "Describing an image" if prepared.undescribed_images else "Summarising the oldest turns"
            lock = self._services.auxiliary_call_locks.setdefault(subject, asyncio.Lock())
            await self._executor.cancel_scope.wait(lock.acquire())
            try:
                # Another lane may have made the call while this one waited for the lock.
                prepared = await asyncio.to_thread(self._build_request, max_input_tokens)
                if _get_next_subject(prepared) == subject:
                    await (
                        self._describe_image(prepared)
                        if prepared.undescribed_images
                        else self._summarise_turns(prepared, max_input_tokens)
                    )
                    prepared = await asyncio.to_thread(self._build_request, max_input_tokens)
            finally:
                lock.release()
        if prepared.failure:
            raise CallFailedError(prepared.failure)
        return prepared

    async def can_truncate(self, rejected_request: PreparedRequest, max_input_tokens: int) -> bool:
        truncated = await asyncio.to_thread(self._build_request, max_input_tokens)
        return truncated.failure is None and truncated.tokens < rejected_request.tokens

    def _build_request(self, max_input_tokens: int | None) -> PreparedRequest:
        store, reply = self._services.store, self._call.reply
        tree = store.get_tree(reply.notebook)
        self._policy = tree.notebook.context
        return RequestBuilder(store, tree, reply, self._model, additions=self._additions).build(max_input_tokens)

    async def _describe_image(self, prepared: PreparedRequest) -> None:
        image, model = prepared.undescribed_images[0], await self._resolve_model(self._policy.describer)
        if not model.images:
            message = f"{model.ref} is set to describe images, but reads none. Choose another under System prompt."
            raise CallFailedError(Failure(kind="bad_request", message=message))
        parts = image, Text(text=prompt_templates.DESCRIBE_IMAGE_PROMPT)
        await self._run_call(model, "description", image.digest, parts, prepared.blobs, Settings())

    async def _summarise_turns(self, prepared: PreparedRequest, max_input_tokens: int | None) -> None:
        """Summarise as many turns as fit the summariser's window. A longer history takes several calls."""
        model = await self._resolve_model(self._policy.summariser)
        budget = min(self._policy.get_token_budget(self._model, self._call.reply.settings), max_input_tokens or 10**9)
        summary_tokens = max(32, min(_MAX_SUMMARY_TOKENS, budget // 4, model.context_window // 4))
        # After an overflow, this model's window is known to be smaller than its metadata says.
        token_budget = min(
            model.context_window // 2, max_input_tokens if max_input_tokens and model == self._model else 10**9
        )
        texts: list[str] = []
        for history_turn in prepared.unsummarised_turns:
            text = prompt_templates.build_transcript(history_turn.messages, prepared.blobs, prepared.descriptions)
            if texts and estimate_text_tokens(text) > token_budget:
                break
            texts.append(_truncate_middle(text, token_budget))
            token_budget, subject = token_budget - estimate_text_tokens(text), history_turn.reply_id
        previous_summary = prepared.summary.text if prepared.summary else ""
        request = prompt_templates.build_summary_prompt(
            previous_summary, "\n".join(texts), int(summary_tokens * _WORDS_PER_TOKEN)
        )
        # `max_tokens` counts reasoning too, and could leave no tokens for the summary.
        settings = (
            Settings(effort=next(iter(model.efforts), None)) if model.reasoning else Settings(max_tokens=summary_tokens)
        )
        notices = ("Left out the middle of a turn that was too long to read",) if token_budget < 0 else ()
        await self._run_call(model, "summary", subject, [Text(text=request)], {}, settings, notices)

    async def _run_call(
        self,
        model: Model,
        purpose: Purpose,
        subject: str,
        parts: Sequence[UserPart],
        blobs: Blobs,
        settings: Settings,
        notices: tuple[str, ...] = (),
    ) -> None:
        adapted = await asyncio.to_thread(adapt_history, [UserMessage(parts=tuple(parts))], model, blobs)
        pending_reply = self._call.reply
        reply = Reply(
            notebook=pending_reply.notebook,
            cell=pending_reply.cell,
            lane=pending_reply.lane,
            purpose=purpose,
            subject=subject,
            model=model.ref,
            settings=settings,
            notices=notices,
        )
        reply = await self._executor.run_auxiliary_call(
            reply, Request(model, adapted.messages, settings=settings, media=adapted.media)
        )
        if reply.error or not reply.text.strip():
            cause = reply.error or Failure(kind="cut_short", message="It was empty. Retry, or choose another model.")
            if purpose == "summary" and reply.is_request_error:
                # The pending prompt was not part of that request, so later turns must not omit it.
                cause = Failure(kind="bad_request", message=cause.message, hint=cause.hint)
            raise CallFailedError(
                cause.copy_with(message=f"Not sent, because a {purpose} by {model.ref} failed. {cause.message}")
            )
        if reply.id in self._services.recorder.unsaved:
            raise CallFailedError(Failure(kind="bad_request", message=f"Not sent: its {purpose} could not be saved."))

    async def _resolve_model(self, ref: str | None) -> Model:
        return await asyncio.to_thread(self._services.connections.get_model, ref) if ref else self._model


def _get_next_subject(prepared: PreparedRequest) -> str:
    if prepared.undescribed_images:
        return prepared.undescribed_images[0].digest
    return prepared.unsummarised_turns[0].reply_id if prepared.unsummarised_turns else ""


def _truncate_middle(text: str, tokens: int) -> str:
    if (size := estimate_text_tokens(text)) <= tokens:
        return text
    half = max(1, len(text) * tokens // size // 2)
    return f"{text[:half]}\n[…]\n{text[-half:]}"
