"""The JSON that scripts rely on. Fields may be added, never renamed."""

from branchbook.core.base_model import Json
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree

USAGE_FIELDS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
)
NO_ANSWER = "The model gave no answer."


def list_notices(reply: Reply) -> list[str]:
    """Return the notices on the card of `reply`, excluding its error and its cost."""
    return list(filter(None, (reply.why, *reply.notices, NO_ANSWER if reply.is_blank else "")))


def serialize_reply(reply: Reply) -> Json:
    return {
        "id": reply.id,
        "model": reply.model,
        "status": reply.status,
        "purpose": reply.purpose,
        "follows": reply.follows,
        "text": reply.text,
        "reasoning": reply.reasoning,
        "tool_calls": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls],
        "citations": [{"url": citation.url, "title": citation.title} for citation in reply.citations],
        "usage": reply.usage and {name: getattr(reply.usage, name) for name in USAGE_FIELDS},
        "cost_usd": None if reply.cost.usd is None else float(reply.cost.usd),
        "cost_source": reply.cost.source,
        "cost_reason": reply.cost.reason or None,
        "budget_cap": reply.budget_cap,
        "ttft_ms": reply.timing.ttft_ms,
        "first_answer_ms": reply.timing.first_answer_ms,
        "total_ms": reply.timing.total_ms,
        "tokens_per_second": reply.tokens_per_second,
        "adaptations": list(reply.adaptations),
        "notices": list_notices(reply),
        "error": reply.error and {"kind": reply.error.kind, "message": reply.error.message},
    }


def serialize_notebook(tree: Tree) -> Json:
    cells = [
        {
            "id": cell.id,
            "parent": cell.parent,
            "kind": cell.kind,
            "prompt": cell.text,
            "line": cell.switch and cell.switch.line,
            "attachments": [attachment.name for attachment in cell.attachments],
            "replies": [serialize_reply(reply) for reply in tree.get_answers(cell.id)],
            "other_calls": [serialize_reply(call) for call in tree.get_calls(cell.id) if call.purpose != "answer"],
        }
        for cell in tree.cells.values()
    ]
    notebook = tree.notebook
    return {"notebook": notebook.id, "title": notebook.title, "system": notebook.system, "cells": cells}
