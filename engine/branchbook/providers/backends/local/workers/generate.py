"""Generates the chunks for a Chat Completions request with mistralrs."""

import json
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random, randrange
from typing import Literal, cast

from mistralrs import ChatCompletionChunkResponse, ChatCompletionRequest, CompletionRequest, Runner, Which
from pydantic import BaseModel, Field

from branchbook.core.base_model import Json
from branchbook.core.ids import generate_id
from branchbook.core.notebook import MAX_LANES

# Without it, small models repeat a list or a sentence until the window is full.
_REPETITION_PENALTY = 1.1
_TOP_K = 40
# In logits: enough to change a near tie within a few tokens, and too small to change a clear preference.
_MAX_LOGIT_BIAS = 0.3
# Each skipped random number takes the time of one token.
_MAX_SKIPPED_SAMPLES = 8


class _TextPart(BaseModel):
    text: str


class _ChatMessage(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str | list[_TextPart]

    @property
    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else "\n\n".join(part.text for part in content)


class ChatRequest(BaseModel):
    messages: list[_ChatMessage] = Field(min_length=1)
    max_tokens: int | None = Field(default=None, gt=0)
    max_completion_tokens: int | None = Field(default=None, gt=0)
    temperature: float = Field(default=0.6, ge=0)
    stop: str | list[str] = []
    seed: int | None = None
    response_format: Json = {}
    # Tools are rejected, because ignoring them would look like the model's decision to call none.
    tools: list[Json] = Field(default=[], max_length=0)


class InferenceEngine:
    """A loaded model.

    On a CPU, mistralrs takes no seed, and draws the same random numbers after every load. So a seed
    reloads the model, and then decides how many numbers are skipped and which slight bias each token has.
    Without a seed both are random, or the first reply of every process would be the same.
    """

    def __init__(self, model: str, directory: str) -> None:
        self._model = model
        self._directory = directory
        self._vocabulary_size = json.loads(Path(directory, "config.json").read_bytes()).get("vocab_size", 0)
        self._unseeded_bias = self._generate_logit_bias(None)
        self._admission_lock = threading.Lock()
        self._active_call_count = 0
        self._call_ended = threading.Condition()
        self._runner: Runner | None = None
        self._context_window = self._ensure_runner().max_sequence_length()

    def stream_chunks(self, chat: ChatRequest) -> Generator[Json]:
        """Yield the chunks of the reply to `chat`. Closing the generator stops generation."""
        common_fields = {"id": f"chatcmpl-{generate_id()}", "model": self._model}
        seed = chat.seed if chat.temperature else None
        try:
            with self._acquire_shared() if seed is None else self._acquire_exclusive(seed):
                for chunk in self._send_request(chat):
                    yield common_fields | _encode_chunk(chunk)
        except ValueError as error:
            if "sequence length is greater than" in str(error):
                raise ValueError(
                    f"This model's maximum context length is {self._context_window} tokens, "
                    "and the conversation is longer."
                ) from None
            raise

    @contextmanager
    def _acquire_shared(self) -> Iterator[None]:
        with self._admission_lock, self._call_ended:
            self._ensure_runner()
            self._active_call_count += 1
        try:
            yield
        finally:
            with self._call_ended:
                self._active_call_count -= 1
                self._call_ended.notify()

    @contextmanager
    def _acquire_exclusive(self, seed: int) -> Iterator[None]:
        """Reload the model for `seed`, and exclude other calls, which would consume its random numbers."""
        with self._admission_lock:
            with self._call_ended:
                self._call_ended.wait_for(lambda: not self._active_call_count)
            self._runner = None
            self._ensure_runner(seed)
            yield

    def _ensure_runner(self, seed: int | None = None) -> Runner:
        if self._runner is None:
            model_source = cast(Which, Which.Plain(self._directory))
            self._runner = Runner(model_source, max_seqs=MAX_LANES, token_source="none")
            # This also warms the model up, which would otherwise count against its first reply's time.
            skipped_count = 1 + (randrange(_MAX_SKIPPED_SAMPLES) if seed is None else seed % _MAX_SKIPPED_SAMPLES)
            self._runner.send_completion_request(
                CompletionRequest(
                    prompt="1", model="default", max_tokens=skipped_count, temperature=1, top_k=_TOP_K, ignore_eos=True
                )
            )
        return self._runner

    def _generate_logit_bias(self, seed: int | None) -> dict[int, float]:
        rng = Random(None if seed is None else str(seed))
        return {token: rng.uniform(-_MAX_LOGIT_BIAS, _MAX_LOGIT_BIAS) for token in range(self._vocabulary_size)}

    def _send_request(self, chat: ChatRequest) -> Iterator[ChatCompletionChunkResponse]:
        schema = chat.response_format.get("json_schema", {}).get("schema")
        bias = self._unseeded_bias if chat.seed is None else self._generate_logit_bias(chat.seed)
        scale = min(chat.temperature, 1)
        request = ChatCompletionRequest(
            messages=[{"role": message.role, "content": message.text} for message in chat.messages],
            model="default",
            stream=True,
            max_tokens=chat.max_completion_tokens or chat.max_tokens,
            temperature=chat.temperature,
            top_k=_TOP_K,
            repetition_penalty=_REPETITION_PENALTY,
            logit_bias={token: value * scale for token, value in bias.items()} if scale else None,
            stop_seqs=([chat.stop] if isinstance(chat.stop, str) else chat.stop) or None,
            grammar=None if schema is None else json.dumps(schema),
            grammar_type=None if schema is None else "json_schema",
        )
        chunks = self._ensure_runner().send_chat_completion_request(request)
        return cast(Iterator[ChatCompletionChunkResponse], chunks)


def _encode_chunk(chunk: ChatCompletionChunkResponse) -> Json:
    choice, usage = chunk.choices[0], chunk.usage
    delta = {"role": "assistant", "content": choice.delta.content or ""}
    if choice.delta.reasoning_content:
        delta["reasoning_content"] = choice.delta.reasoning_content
    body: Json = {"choices": [{"index": 0, "delta": delta, "finish_reason": choice.finish_reason}]}
    if usage:
        body["usage"] = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        }
    return body
