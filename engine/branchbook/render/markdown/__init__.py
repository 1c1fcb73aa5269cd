"""Markdown as sanitized HTML."""
