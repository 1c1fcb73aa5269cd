"""A real MCP server: `python -m tests.support.mcp_server LOGFILE [PORT]`, on stdio unless a port is given."""

import json
import os
import sys
from pathlib import Path

TOKEN = "test-mcp-token-41c7"


def build_config_section(name, logfile):
    arguments = json.dumps(["-P", __file__, str(logfile)])
    return f"[mcp_servers.{name}]\ncommand = {json.dumps(sys.executable)}\nargs = {arguments}\n"


def read_notes(logfile):
    """Each note sent so far."""
    return logfile.read_text().splitlines() if logfile.exists() else []


def build_server(logfile):
    import asyncio
    import io

    from mcp.server.mcpserver import Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    server = MCPServer("notes", log_level="CRITICAL")
    read_only = server.tool(annotations=ToolAnnotations(read_only_hint=True))

    @server.tool()
    def send_note(text: str) -> str:
        """Send a note."""
        with logfile.open("a") as log:
            log.write(text + "\n")
        return f"Sent: {text}"

    @read_only
    def add(a: int, b: int) -> int:
        """Add two whole numbers."""
        return a + b

    @server.tool()
    async def slow(seconds: float) -> str:
        """Send the note "slow", then wait."""
        send_note("slow")
        await asyncio.sleep(seconds)
        return "Done"

    @server.tool()
    def fail() -> str:
        """Always fail."""
        raise ToolError("The printer is on fire")

    @read_only
    def picture() -> Image:
        """Draw a red rectangle."""
        import PIL.Image

        PIL.Image.new("RGB", (8, 6), "red").save(png := io.BytesIO(), "PNG")
        return Image(data=png.getvalue(), format="png")

    @server.tool()
    def crash() -> str:
        """Send the note "crash", then end without answering."""
        send_note("crash")
        os._exit(1)

    @server.tool(name="process.info", annotations=ToolAnnotations(read_only_hint=True))
    def process_info() -> str:
        """The process id and the names of its variables."""
        return json.dumps({"pid": os.getpid(), "variables": sorted(os.environ)})

    return server


def serve_http(server, port):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def require_token(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    uvicorn.run(require_token, host="127.0.0.1", port=port, log_level="critical")


if __name__ == "__main__":
    built = build_server(Path(sys.argv[1]))
    if sys.argv[2:]:
        serve_http(built, int(sys.argv[2]))
    else:
        built.run()
