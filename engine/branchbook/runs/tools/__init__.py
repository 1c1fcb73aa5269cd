"""Tool definitions, validation of tool calls, and MCP servers."""
