"""Gemini's activity in Google Takeout: one record for each prompt, with its replies as HTML."""

import re
from collections import defaultdict
from hashlib import sha256
from typing import Any

from branchbook.core.base_model import Json
from branchbook.core.json_codec import as_list, as_object, as_objects, first_string
from branchbook.core.messages import Text
from branchbook.formats.importers.readers.conversation import Conversation, ImportedFile, ImportedMessage, ImportedPart
from branchbook.formats.importers.readers.json_fields import parse_timestamp

NAME = "Gemini"

# Other languages put a label and a colon before the prompt.
_PROMPT_LABEL = re.compile(r"Prompted\s|[^:：\n]{1,40}(?::\s|：)")
_CONVERSATION_URL = re.compile(r"https://gemini\.google\.com/(?:[\w/]*/)?app/(?:c/)?(\w+)")


def is_activity(record: Json) -> bool:
    products = (record.get("header"), *as_list(record.get("products")))
    return "time" in record and any(re.search("Gemini|Bard", first_string(product)) for product in products)


def is_prompt(record: Json) -> bool:
    """The activity also lists feedback and settings."""
    return first_string(record.get("title")).startswith("Prompted") or any(_get_reply_html(record))


def group_by_conversation(records: list[Json]) -> dict[str, list[Json]]:
    """A record without a conversation URL stands alone, because the export does not say what it continues."""
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: first_string(record.get("time"))):
        urls = [record.get("titleUrl"), *(detail.get("url") for detail in as_objects(record.get("details")))]
        match = _CONVERSATION_URL.search(" ".join(map(first_string, urls)))
        groups[match[1] if match else _derive_key(record)].append(record)
    return groups


def read_conversation(conversation_key: str, records: list[Json]) -> Conversation:
    messages, parent_key = [], ""
    for prompt_key, record in {_derive_key(record): record for record in records}.items():
        title, time = first_string(record.get("title")), parse_timestamp(record.get("time"))
        label = _PROMPT_LABEL.match(title)
        uploads, generated_images = _read_files(record)
        prompt = Text(text=title[label.end() :] if label else title.removeprefix("Prompted"))
        messages.append(ImportedMessage("user", [prompt, *uploads], prompt_key, parent_key, time))
        # Several replies are regenerations, and the conversation continues from the last.
        for index, html in enumerate(_get_reply_html(record) or [""]):
            parent_key = f"{prompt_key} reply {index}"
            parts: list[ImportedPart] = [Text(text=_convert_to_markdown(html)), *generated_images]
            messages.append(ImportedMessage("assistant", parts, parent_key, prompt_key, time))
    return Conversation(NAME, messages, key=conversation_key, current_key=parent_key)


def _derive_key(record: Json) -> str:
    return sha256(f"{first_string(record.get('time'))} {first_string(record.get('title'))}".encode()).hexdigest()[:20]


def _get_reply_html(record: Json) -> list[str]:
    return [first_string(item.get("html")) for item in as_objects(record.get("safeHtmlItem"))]


def _read_files(record: Json) -> tuple[list[ImportedFile], list[ImportedFile]]:
    """Return the uploads and the generated images. Subtitles give an upload's original name, as "-  photo.png"."""
    subtitles = [
        (first_string(subtitle.get("name")), first_string(subtitle.get("url")))
        for subtitle in as_objects(record.get("subtitles"))
    ]
    upload_names = {url: name.removeprefix("-").strip() for name, url in subtitles if name.startswith("-") and url}
    entries = (*as_list(record.get("attachedFiles")), record.get("imageFile"))
    assets = dict.fromkeys(
        filter(None, (*upload_names, *(first_string(entry, as_object(entry).get("name")) for entry in entries)))
    )
    has_generated = any("generated image" in name for name, _ in subtitles)
    generated = [asset for asset in assets if has_generated and asset not in upload_names]
    uploads = [ImportedFile(upload_names.get(asset, asset), asset=asset) for asset in assets if asset not in generated]
    return uploads, [ImportedFile(asset, "image", asset=asset) for asset in generated]


def _convert_to_markdown(html: str) -> str:
    from markdownify import markdownify

    # Escaping would corrupt the LaTeX that replies hold as plain text.
    options: dict[str, Any] = {"escape_underscores": False, "escape_asterisks": False, "table_infer_header": True}
    return markdownify(html, heading_style="ATX", bullets="-", code_language_callback=_get_language, **options).strip()


def _get_language(pre_element: Any) -> str:
    classes = pre_element.code.get("class", []) if pre_element.code else []
    return next((name.removeprefix("language-") for name in classes if name.startswith("language-")), "")
