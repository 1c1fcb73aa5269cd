"""The interface that every back end implements, and the state of the attempt that it runs."""

from abc import ABC, abstractmethod
from contextlib import suppress
from time import perf_counter

from branchbook.core.call import CallOutcome, Request, Timing
from branchbook.core.failure import Failure
from branchbook.core.model import EndpointCredentials, Model
from branchbook.providers.catalog.model_metadata import MetadataById
from branchbook.providers.protocols.errors import ProviderError
from branchbook.providers.protocols.registry import create_decoder, encode_request


class CallAttempt:
    """One attempt of a call. `Backend.send` updates it on the event loop, and any thread may read it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.encoded = encode_request(request)
        self.decoder = create_decoder(request)
        self.failure: Failure | None = None
        self.accepted = False
        # Readings of `perf_counter`.
        self.sent_at: float | None = None
        self.ended_at: float | None = None

    @property
    def version(self) -> int:
        """Changes whenever more output arrives."""
        return self.decoder.accumulator.version

    @property
    def has_output(self) -> bool:
        return self.decoder.accumulator.first_token_at is not None

    def get_outcome(self) -> CallOutcome:
        decoder, accumulator = self.decoder, self.decoder.accumulator
        # Read `usage_is_final` before `usage`: the decoder updates both from another thread, and the reverse order
        # could mark partial usage as final.
        usage_is_final = decoder.usage_is_final
        return CallOutcome(
            parts=accumulator.build_parts(),
            usage=decoder.usage,
            usage_is_final=usage_is_final,
            receipt=decoder.receipt,
            timing=Timing(
                ttft_ms=self._get_elapsed_ms(accumulator.first_token_at),
                first_answer_ms=self._get_elapsed_ms(accumulator.first_answer_at),
                last_token_ms=self._get_elapsed_ms(accumulator.last_token_at),
                total_ms=self._get_elapsed_ms(self.ended_at or perf_counter()),
            ),
            failure=self.failure,
            accepted=self.accepted,
        )

    def _get_elapsed_ms(self, timestamp: float | None) -> float | None:
        return None if timestamp is None or self.sent_at is None else round((timestamp - self.sent_at) * 1000, 3)


class Backend(ABC):
    """Runs one attempt of a call. `Provider.backend` selects it, and the caller decides on retries.

    The defaults suit a remote server, which needs nothing installed or started.
    """

    # Shown on the reply's card during `start_model`.
    startup_note = ""

    def list_models(self) -> MetadataById | None:
        """Return the models that are installed for this back end, without a request. None if there are none."""
        return None

    def validate_model(self, model: Model) -> None:  # noqa: B027
        """Raise InputError if something that `model` needs is not installed. Starts nothing."""

    async def start_model(self, model: Model) -> None:  # noqa: B027
        """Make `model` ready for `send`, outside the call's timing and timeout. Raises InputError."""

    async def send(self, attempt: CallAttempt, credentials: EndpointCredentials, timeout: float) -> None:  # noqa: ASYNC109
        """Run `attempt` for at most `timeout` seconds. Raises only CancelledError, which stops the generation.

        Any error is stored in `attempt.failure`, with `credentials.key` redacted.
        """
        try:
            await self._run_attempt(attempt, credentials, timeout)
        except ProviderError as error:
            attempt.failure = error.to_failure(credentials.key and credentials.key.strip())
        finally:
            attempt.ended_at = attempt.ended_at or perf_counter()
            with suppress(ProviderError, ValueError):
                attempt.decoder.close()

    def can_retry(self, attempt: CallAttempt) -> bool:
        """Whether the failed `attempt` had no effect that sending it again would repeat."""
        return not attempt.has_output

    @abstractmethod
    async def _run_attempt(self, attempt: CallAttempt, credentials: EndpointCredentials, timeout: float) -> None:  # noqa: ASYNC109
        """Set `attempt.sent_at` and `attempt.accepted`, then feed and finish its decoder. Raises ProviderError."""
