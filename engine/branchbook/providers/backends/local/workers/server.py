"""Serves one model to its parent process. Concurrent requests share the pipes, and each message has a request's `id`.

The first message names the model. After that, one with a `body` starts a Chat Completions request, whose chunks
come back as `event`s. One without a `body` stops its request, if any. Either is finally answered by the bare `id`.
"""

import os
import threading
from contextlib import closing
from queue import Empty

from pydantic import ValidationError

from branchbook.core.base_model import Json
from branchbook.core.errors import format_validation_error
from branchbook.core.system.workers import ParentChannel
from branchbook.providers.backends.local.workers.generate import ChatRequest, InferenceEngine


def stream_reply(engine: InferenceEngine, message: Json, parent: ParentChannel, active_ids: set[str]) -> None:
    """Send the chunks for `message` to `parent`, for as long as its id is in `active_ids`."""
    request_id = message["id"]
    try:
        with closing(engine.stream_chunks(ChatRequest.model_validate(message["body"]))) as chunks:
            for chunk in chunks:
                if request_id not in active_ids:
                    return
                parent.send({"id": request_id, "event": chunk})
        parent.send({"id": request_id})
    except BaseException as error:  # A panic in Rust is not an Exception.
        parent.send({"id": request_id, "error": format_error(error), "is_invalid": isinstance(error, ValueError)})


def format_error(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return f"Local models accept only text. {format_validation_error(error)}"
    return str(error).strip().partition("\n")[0] or type(error).__name__


def main() -> None:
    parent, active_ids = ParentChannel(), set[str]()
    setup = parent.messages.get()
    try:
        engine = InferenceEngine(setup["model"], setup["directory"])
    except BaseException as error:
        parent.send({"exit_reason": format_error(error)})
        return
    while True:
        # The parent stops every request that it starts, so the timeout counts from the end of the last one.
        try:
            message = parent.messages.get(timeout=None if active_ids else setup["idle_seconds"])
        except Empty:
            os._exit(0)
        if "body" in message:
            active_ids.add(message["id"])
            threading.Thread(target=stream_reply, args=[engine, message, parent, active_ids], daemon=True).start()
        else:
            active_ids.discard(message["id"])
            parent.send(message)


if __name__ == "__main__":
    main()
