"""The streaming part of the notebook page: HTML rendered in Python and sent over a WebSocket."""
