"""Parses citations, whose field names differ between providers."""

from typing import Any

from branchbook.core.formatting import truncate_line
from branchbook.core.json_codec import as_string
from branchbook.core.messages import Citation

_WRAPPER_FIELDS = ("url_citation", "web", "retrievedContext", "maps")
_URL_FIELDS = ("url", "uri", "link", "source")
_TITLE_FIELDS = ("title", "document_title", "filename", "file_id", "cited_text", "text")
_MAX_URL_LENGTH = 8_192
_MAX_TITLE_LENGTH = 300


def parse_citations(entries: Any) -> list[Citation]:
    """The sources in a list of URLs or objects. An entry that names no source is skipped."""
    return [citation for entry in entries if (citation := _parse_citation(entry))] if isinstance(entries, list) else []


def _parse_citation(entry: Any) -> Citation | None:
    fields = entry if isinstance(entry, dict) else {"url": entry}
    fields = next((fields[name] for name in _WRAPPER_FIELDS if isinstance(fields.get(name), dict)), fields)
    url, title = (
        next(filter(None, (as_string(fields.get(name)) for name in names)), "")
        for names in (_URL_FIELDS, _TITLE_FIELDS)
    )
    return (
        Citation(url=url.strip()[:_MAX_URL_LENGTH], title=truncate_line(title, _MAX_TITLE_LENGTH))
        if url or title
        else None
    )
