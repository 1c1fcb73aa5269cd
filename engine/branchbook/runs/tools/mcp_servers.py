"""Sessions with the MCP servers in config.toml. Only this module starts one. Use it on the background loop."""

import asyncio
import atexit
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, TextIO, cast

from branchbook.core.errors import InputError
from branchbook.core.formatting import truncate_line
from branchbook.core.messages import ToolCall
from branchbook.core.redaction import MIN_SECRET_LENGTH, redact_secret
from branchbook.core.system import event_loop
from branchbook.core.system.workers import read_log_tail
from branchbook.core.tool_config import NotebookTool
from branchbook.providers.backends.http.network import create_ssl_context, get_proxy_url
from branchbook.providers.catalog.config import Config, McpServerConfig
from branchbook.providers.protocols.errors import ProviderError
from branchbook.runs.tools.mcp_conversion import (
    ToolOutput,
    build_error_output,
    build_not_run_output,
    convert_result,
    convert_tool,
)

if TYPE_CHECKING:
    from httpx2 import AsyncClient
    from mcp import Client, types
    from mcp.client._transport import TransportStreams

# Long enough for npx or uvx to download a server.
START_TIMEOUT_SECONDS = 60
MAX_LISTED_TOOLS = 1000
_HTTP_TIMEOUT_SECONDS = 30
_NULL_HANDLER = logging.NullHandler()


class McpServerPool:
    """A server starts when it is first used, and is kept until its settings change or Branchbook ends."""

    def __init__(self, get_config: Callable[[], Config]) -> None:
        self._get_config = get_config
        self._sessions: dict[str, McpSession] = {}

    async def list_tools(self, server: str) -> tuple[NotebookTool, ...]:
        """Return the tools of `server`. Raise InputError if it cannot be reached."""
        try:
            _, tools_by_name = await self._connect(server)
        except _ServerUnreachableError as error:
            stderr_line = error.session.last_stderr_line
            raise InputError(
                f"{error} Its last line of standard error: {stderr_line}" if stderr_line else str(error)
            ) from None
        return tuple(convert_tool(server, tool) for tool in tools_by_name.values())

    async def call(self, tool: NotebookTool, call: ToolCall) -> ToolOutput:
        """Send `call` to the server of `tool`, at most once. An error result says whether the call may have run."""
        server, name = tool.server or "", tool.server_name or tool.definition.name
        try:
            session, tools_by_name = await self._connect(server)
            client = await session.get_client()
        except (InputError, ConnectionError) as error:
            return build_not_run_output(call, str(error))
        if name not in tools_by_name:
            return build_not_run_output(call, f"The MCP server {server} no longer has the tool {name}.")
        timeout_seconds = session.settings.timeout
        try:
            async with asyncio.timeout(timeout_seconds):
                # Client.call_tool would send some calls again.
                mcp_result = await client.session.call_tool(name, call.arguments)
            return await asyncio.to_thread(convert_result, call, mcp_result)
        except TimeoutError:
            reason = f"gave no result within {timeout_seconds} s"
        except Exception as error:
            reason = f"failed: {session.format_error(error)}"
        return build_error_output(call, f"The call may have run. The MCP server {server} {reason}.")

    async def stop(self, server: str) -> None:
        if session := self._sessions.get(server):
            await self._close_session(server, session)

    async def aclose(self) -> None:
        atexit.unregister(self._close_at_exit)
        await asyncio.gather(*map(self.stop, list(self._sessions)))

    async def _connect(self, server: str) -> tuple[McpSession, dict[str, types.Tool]]:
        """Listing the tools checks that a cached session is alive, at a point where a restart is still safe."""
        session = await self._get_session(server)
        was_open = session.is_open
        try:
            async with asyncio.timeout(
                max(START_TIMEOUT_SECONDS, session.settings.timeout) if was_open else START_TIMEOUT_SECONDS
            ):
                return session, await _list_all_tools(session)
        except Exception as error:
            await self._close_session(server, session)
            if was_open and not isinstance(error, TimeoutError):
                return await self._connect(server)
            reason = "it did not answer in time" if isinstance(error, TimeoutError) else session.format_error(error)
            raise _ServerUnreachableError(server, session, reason) from None

    async def _get_session(self, server: str) -> McpSession:
        settings = self._get_config().mcp_servers.get(server)
        while (session := self._sessions.get(server)) and (session.settings != settings or session.has_ended):
            await self._close_session(server, session)
        if settings is None:
            raise InputError(f"There is no MCP server named {server} in config.toml. Add it under Tools.")
        if session is None:
            session = self._sessions[server] = McpSession(server, settings)
            atexit.unregister(self._close_at_exit)
            atexit.register(self._close_at_exit)
        return session

    async def _close_session(self, server: str, session: McpSession) -> None:
        if self._sessions.get(server) is session:
            del self._sessions[server]
        await session.aclose()

    def _close_at_exit(self) -> None:
        event_loop.run(self.aclose())


class McpSession:
    """A dedicated task owns the connection, since the SDK's context must be exited by the task that entered it."""

    def __init__(self, name: str, settings: McpServerConfig) -> None:
        if find_spec("mcp") is None:
            raise InputError(
                "MCP servers need an extra. Install Branchbook again with the extra [mcp], "
                "or start it from a clone with: python3 run.py"
            )
        # Without a handler, the SDK prints a traceback for each error that is also reported here as a message.
        logging.getLogger("mcp").addHandler(_NULL_HANDLER)
        self.settings = settings
        # The last line of the server process's standard error, once it has exited.
        self.last_stderr_line = ""
        self._variables = {variable: os.environ.get(variable, "") for variable in settings.variables}
        if unset := [variable for variable, value in self._variables.items() if not value]:
            raise InputError(f"The MCP server {name} needs {', '.join(unset)}. Set that and start Branchbook again.")
        self._client: Client | None = None
        self._error: BaseException = ConnectionError("it was closed")
        self._startup_finished, self._close_requested = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._run_connection())

    @property
    def is_open(self) -> bool:
        return self._client is not None

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def get_client(self) -> Client:
        await self._startup_finished.wait()
        if self._client is None:
            raise ConnectionError(self.format_error(self._error))
        return self._client

    async def aclose(self) -> None:
        if not self._close_requested.is_set() and not self._startup_finished.is_set():
            self._task.cancel()
        self._close_requested.set()
        await asyncio.wait([self._task])
        self._startup_finished.set()

    def format_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        message = error.to_failure().message if isinstance(error, ProviderError) else str(error) or type(error).__name__
        return truncate_line(self._redact_secrets(message), 500).rstrip(".")

    async def _run_connection(self) -> None:
        with TemporaryFile("a+", encoding="utf-8") as stderr_file:
            try:
                # Importing the SDK takes long enough to stall every lane that is streaming.
                async with await asyncio.to_thread(self._create_client, stderr_file) as client:
                    self._client = client
                    self._startup_finished.set()
                    await self._close_requested.wait()
            except Exception as error:
                self._error = error
            finally:
                self._client = None
                with suppress(OSError):
                    log_tail = self._redact_secrets(read_log_tail(cast("IO[bytes]", stderr_file.buffer)))
                    self.last_stderr_line = truncate_line(log_tail.strip().rpartition("\n")[2], 300)
                self._startup_finished.set()

    def _create_client(self, stderr_file: TextIO) -> Client:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.oauth import BearerAuth

        settings = self.settings
        if settings.url:
            http_client = httpx2.AsyncClient(
                auth=BearerAuth(self._variables[settings.token_env].strip()) if settings.token_env else None,
                verify=create_ssl_context(settings.url),
                proxy=get_proxy_url(settings.url),
                trust_env=False,
                # `McpServerPool` enforces `settings.timeout`. The SDK's read timeout would end a call at 300 s.
                timeout=httpx2.Timeout(_HTTP_TIMEOUT_SECONDS, read=None),
            )
            return Client(_open_http_transport(settings.url, http_client), cache=None, validate_tool_results=False)
        # The SDK adds only non-secret variables, such as PATH and HOME.
        command = os.path.expanduser(settings.command or "")  # noqa: PTH111 (Path would drop the ./ of ./server)
        parameters = StdioServerParameters(command=command, args=list(settings.args), env=self._variables)
        return Client(stdio_client(parameters, stderr_file), cache=None, validate_tool_results=False)

    def _redact_secrets(self, text: str) -> str:
        for variable, value in self._variables.items():
            # A short value is an ordinary setting, such as DEBUG=1.
            if len(secret := value.strip()) >= MIN_SECRET_LENGTH:
                text = redact_secret(text, secret, f"${variable}")
        return text


@asynccontextmanager
async def _open_http_transport(url: str, http_client: AsyncClient) -> AsyncIterator[TransportStreams]:
    from mcp.client.streamable_http import streamable_http_client

    async with http_client, streamable_http_client(url, http_client=http_client) as streams:
        yield streams


class _ServerUnreachableError(InputError):
    """The server's standard error is only for the user, so it is not in this message, which a model may receive."""

    def __init__(self, server: str, session: McpSession, reason: str) -> None:
        settings_to_check = (
            "address and token, and that it is running" if session.settings.url else "command and arguments"
        )
        super().__init__(f"The MCP server {server} cannot be reached: {reason}. Check its {settings_to_check}.")
        self.session = session


async def _list_all_tools(session: McpSession) -> dict[str, types.Tool]:
    client = await session.get_client()
    tools: list[types.Tool] = []
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MAX_LISTED_TOOLS:
            raise ValueError(f"it lists more than {MAX_LISTED_TOOLS:,} tools")
        if not (cursor := page.next_cursor):
            return {tool.name: tool for tool in tools}
