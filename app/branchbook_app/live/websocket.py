"""One tab's WebSocket: it receives messages and sends HTML patches."""

import asyncio
import math
import threading
import time
from collections import deque
from contextlib import suppress

import orjson
from cachetools import TTLCache
from starlette.websockets import WebSocket, WebSocketDisconnect

from branchbook.core.base_model import Json
from branchbook.core.errors import BranchbookError, log_unexpected_error
from branchbook.core.ids import generate_id
from branchbook_app.components.advice import add_page_advice
from branchbook_app.live.actions import TabSession, handle_message, send_prompt
from branchbook_app.live.messages import ClientMessage, SendPrompt, WatchNotebook, parse_message
from branchbook_app.live.view import NotebookMissingError, NotebookView
from branchbook_app.server.app_state import get_workspace

_FRAME_INTERVAL_SECONDS = 0.03
# Other processes cannot notify this one, so their changes are polled.
_POLL_INTERVAL_SECONDS = 0.5
# A hidden tab runs no animation frames, and so never acknowledges a patch.
_ACK_TIMEOUT_SECONDS = 1
_DRY_RUN_INTERVAL_SECONDS = 0.3

# By the id that a tab sends with each connection. A session expires a day after its last socket closes.
# Used only on the event loop, so it needs no lock.
_sessions: TTLCache[str, TabSession] = TTLCache(maxsize=math.inf, ttl=86_400)


async def serve_websocket(socket: WebSocket) -> None:
    await socket.accept()
    connection = _TabConnection(socket)
    loop = asyncio.get_running_loop()

    def notify_change() -> None:
        loop.call_soon_threadsafe(connection.wake_event.set)

    with get_workspace().notebooks.subscribe(notify_change):
        tasks = [asyncio.create_task(connection.run_render_loop()), asyncio.create_task(connection.run_dry_run_loop())]
        try:
            async for message in socket.iter_text():
                if message == "drawn":
                    connection.ack_event.set()
                else:
                    connection.inbox.append(message)
                    connection.wake_event.set()
        finally:
            for task in tasks:
                task.cancel()
            # A prompt that was sent just before a reload or a close must still be handled.
            if connection.inbox:
                await asyncio.to_thread(connection.build_update)


class _TabConnection:
    def __init__(self, socket: WebSocket) -> None:
        self.inbox: deque[str] = deque()
        self.wake_event = asyncio.Event()
        self.ack_event = asyncio.Event()
        self._socket = socket
        self._session_id = socket.query_params.get("session") or generate_id()
        self._session = _sessions.setdefault(self._session_id, TabSession())
        self._view: NotebookView | None = None
        self._last_error = ""
        self._send_result: Json | None = None
        self._update_lock = threading.Lock()

    async def run_render_loop(self) -> None:
        with suppress(WebSocketDisconnect):
            while True:
                self.wake_event.clear()
                start_time = time.monotonic()
                if update := await asyncio.to_thread(self.build_update):
                    self.ack_event.clear()
                    await self._socket.send_text(update)
                    # A slow browser gets fewer and larger patches, so no backlog builds up.
                    await _wait_for_event(self.ack_event, _ACK_TIMEOUT_SECONDS)
                view = self._view
                if not (view and view.has_pending_cells and not self._last_error):
                    is_busy = view and (view.is_streaming or (view.dialog and view.dialog.is_waiting))
                    interval = _FRAME_INTERVAL_SECONDS if is_busy else _POLL_INTERVAL_SECONDS
                    await _wait_for_event(self.wake_event, start_time + interval - time.monotonic())

    async def run_dry_run_loop(self) -> None:
        while True:
            await asyncio.sleep(_DRY_RUN_INTERVAL_SECONDS)
            # Storing it again renews its expiry time.
            _sessions[self._session_id] = self._session
            if self._view is not None and await asyncio.to_thread(self._view.refresh_dry_run):
                self.wake_event.set()

    def build_update(self) -> str | None:
        """Handle the messages in `inbox`, and return the update to send, if any."""
        with self._update_lock:
            try:
                while self.inbox:
                    self._last_error = ""
                    self._dispatch_message(parse_message(self.inbox.popleft()))
                update = self._view.build_patch() if self._view else None
                self._last_error = ""
            except BranchbookError as error:
                error_update = {"problem": add_page_advice(str(error)), "gone": isinstance(error, NotebookMissingError)}
                update = None if str(error) == self._last_error else error_update
                self._last_error = str(error)
            except Exception as error:
                # Otherwise the tab would ignore messages until reloaded. The browser keeps the dialog and its input.
                if self._view:
                    self._view.reset()
                update = None if self._last_error == repr(error) else {"problem": log_unexpected_error(error)}
                self._last_error = repr(error)
            if self._send_result is not None:
                update, self._send_result = {**(update or {}), "sent": self._send_result}, None
            return orjson.dumps(update).decode() if update else None

    def _dispatch_message(self, message: ClientMessage) -> None:
        match message:
            case WatchNotebook(notebook=""):
                self._view = None
            case WatchNotebook(notebook=notebook_id, dark=dark):
                if self._view is None or self._view.notebook_id != notebook_id:
                    self._view = NotebookView(get_workspace(), notebook_id)
                self._view.attach_cursor(message.cursor)
                self._view.view_state.is_dark = dark
                self._view.invalidate()
            case SendPrompt(text=text, key=key):
                self._send_result = {"key": generate_id()} if self._view and send_prompt(self._view, text, key) else {}
            case _ if self._view:
                handle_message(self._view, self._session, message)


async def _wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout_seconds)
