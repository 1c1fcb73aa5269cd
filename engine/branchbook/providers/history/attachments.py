"""Adapts attachments to a model: unchanged, transcoded to fit its limits, or converted to text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from branchbook.core.messages import Attachment, Blobs, Image, Pdf, Text, TextFile, Unknown, UserPart
from branchbook.core.model import Model
from branchbook.providers.history.adaptation_log import AdaptationKind, AdaptationLog
from branchbook.providers.history.image_encoding import ImageLimits, encode_base64, encode_image, get_base64_size
from branchbook.providers.history.prompt_templates import format_image_description, format_unreadable_marker


class _MediaEntry(NamedTuple):
    message_index: int
    size: int
    is_image: bool


class AttachmentAdapter:
    def __init__(
        self, model: Model, blobs: Blobs, descriptions: Mapping[str, str], log: AdaptationLog, eviction_count: int
    ) -> None:
        """The first `eviction_count` images and PDFs that the model could accept are converted to text."""
        self.media: dict[str, str] = {}
        self._model, self._blobs, self._descriptions, self._log = model, blobs, descriptions, log
        self._eviction_count = eviction_count
        self._media_entries: list[_MediaEntry] = []
        self._message_index = 0

    def adapt_parts(self, parts: Sequence[UserPart]) -> list[UserPart]:
        """Adapt the `parts` of one message."""
        self._message_index += 1
        return [part if part.type == "text" else self._adapt_part(part) for part in parts]

    def count_excess_media(self) -> int:
        """Return how many of the oldest files must be evicted for the request to fit its host's limits.

        Each time a limit is exceeded, half of the capacity is freed, so that earlier turns rarely change.
        """
        quirks, excess_count, size, image_count = self._model.quirks, 0, 0, 0

        def get_utilization() -> float:
            return max(size / quirks.max_media_bytes, image_count / quirks.max_images)

        for newest in self._media_entries:
            size, image_count = size + newest.size, image_count + newest.is_image
            if get_utilization() > 1:
                while get_utilization() > (
                    0.5 if (oldest := self._media_entries[excess_count]).message_index < newest.message_index else 1
                ):
                    excess_count, size, image_count = (
                        excess_count + 1,
                        size - oldest.size,
                        image_count - oldest.is_image,
                    )
        return excess_count

    def _adapt_part(self, part: Image | Pdf | TextFile | Unknown) -> UserPart:
        if part.type == "unknown":
            return Text(text=convert_unknown_to_text(part, self._log))
        if part.type == "image" and not self._model.images:
            if self._descriptions.get(part.digest):
                return self._convert_image_to_text(part, AdaptationKind.IMAGE_DESCRIBED)
            is_assumed = "images" in self._model.assumed_capabilities
            return self._convert_image_to_text(
                part, AdaptationKind.IMAGE_ASSUMED_UNSUPPORTED if is_assumed else AdaptationKind.IMAGE_UNSUPPORTED
            )
        if part.digest not in self._blobs or (part.type == "pdf" and part.text_digest not in self._blobs):
            return self._replace_unreadable(part)
        if part.type == "text_file":
            return Text(text=f"[File: {part.name}]\n{self._blobs[part.digest].decode(errors='replace')}")
        return self._adapt_image(part) if part.type == "image" else self._adapt_pdf(part)

    def _adapt_image(self, image: Image) -> UserPart:
        quirks = self._model.quirks
        max_bytes = min(quirks.max_image_bytes, quirks.max_media_bytes)
        limits = ImageLimits(quirks.image_formats, quirks.max_image_side, max_bytes)
        encoded = encode_image(image.digest, self._blobs[image.digest], limits)
        if encoded is None:
            return self._replace_unreadable(image)
        if not self._try_reserve(len(encoded.base64), is_image=True):
            return self._convert_image_to_text(image, AdaptationKind.MEDIA_EVICTED)
        if encoded.adaptation:
            self._log.record(encoded.adaptation, image.name)
        self.media[encoded.metadata["digest"]] = encoded.base64
        return image if encoded.metadata.items() <= vars(image).items() else image.copy_with(**encoded.metadata)

    def _adapt_pdf(self, pdf: Pdf) -> UserPart:
        quirks, data = self._model.quirks, self._blobs[pdf.digest]
        if not self._model.pdfs or quirks.rejects_pdfs:
            is_assumed = "pdfs" in self._model.assumed_capabilities and not quirks.rejects_pdfs
            return self._convert_pdf_to_text(
                pdf, AdaptationKind.PDF_ASSUMED_UNSUPPORTED if is_assumed else AdaptationKind.PDF_UNSUPPORTED
            )
        if pdf.pages > quirks.max_pdf_pages or get_base64_size(data) > quirks.max_media_bytes:
            return self._convert_pdf_to_text(pdf, AdaptationKind.PDF_TOO_LARGE)
        if not self._try_reserve(get_base64_size(data), is_image=False):
            return self._convert_pdf_to_text(pdf, AdaptationKind.MEDIA_EVICTED)
        self.media[pdf.digest] = encode_base64(pdf.digest, data)
        return pdf

    def _try_reserve(self, size: int, is_image: bool) -> bool:
        self._media_entries.append(_MediaEntry(self._message_index, size, is_image))
        return len(self._media_entries) > self._eviction_count

    def _convert_image_to_text(self, image: Image, kind: AdaptationKind) -> Text:
        self._log.record(kind, image.name)
        if description := self._descriptions.get(image.digest):
            return Text(text=format_image_description(image, description))
        return Text(text=f"[Image not shown: {image.name}]")

    def _convert_pdf_to_text(self, pdf: Pdf, kind: AdaptationKind) -> Text:
        text = self._blobs[pdf.text_digest].decode(errors="replace")
        if not text.strip():
            self._log.record(AdaptationKind.PDF_WITHOUT_TEXT, pdf.name)
            return Text(text=f"[PDF not shown: {pdf.name}. It has no text, and may be a scan.]")
        self._log.record(kind, pdf.name)
        return Text(text=f"[File: {pdf.name}]\n{text}")

    def _replace_unreadable(self, file: Attachment) -> Text:
        self._log.record(AdaptationKind.UNREADABLE_FILE, file.name)
        return Text(text=format_unreadable_marker(file))


def convert_unknown_to_text(part: Unknown, log: AdaptationLog) -> str:
    log.record(AdaptationKind.UNKNOWN_PART)
    return f"[{part.kind}] {part.text}" if part.text.strip() else f"[Not shown: {part.kind}]"
