"""Files attached to a prompt. Their type is detected from their content, not their name."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from time import thread_time

from branchbook.core.errors import InputError
from branchbook.core.messages import Image, Pdf, TextFile
from branchbook.core.text_decoding import decode_text

MAX_ATTACHMENT_BYTES = 20 * 1024 * 1024
MAX_IMAGE_PIXELS = 64_000_000
MAX_PDF_PAGES = 1000
# The size of the decompressed content streams. Text extraction time is proportional to it.
MAX_PDF_CONTENT_BYTES = 30_000_000
MAX_PDF_SECONDS = 30

_MAX_NAME_LENGTH = 255
# The formats that providers accept, by signature.
_IMAGE_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)
_PDF_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-\d")


@dataclass(frozen=True)
class LoadedAttachment:
    part: Image | Pdf | TextFile
    # Every blob that `part` references, keyed by digest.
    blobs: dict[str, bytes] = field(repr=False)


def read_attachment(name: str, data: bytes) -> LoadedAttachment:
    """Load `data` as the attachment `name`.

    Images and PDFs are stored unchanged; text as UTF-8, with its line endings.
    """
    name = _get_base_name(name)
    _check_size(name, len(data))
    if signature := _IMAGE_SIGNATURE.match(data):
        return _read_image(name, data, str(signature.lastgroup))
    return _read_pdf(name, data) if _PDF_SIGNATURE.match(data) else _read_text(name, data)


def read_attachment_file(path: Path) -> LoadedAttachment:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a directory. Attach the files in it one by one.")
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path} is a device or a pipe. Save its content to a file and attach that.")
        _check_size(path.name, size)
        with path.open("rb") as file:
            data = file.read(MAX_ATTACHMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None
    return read_attachment(path.name, data)


def _get_base_name(name: str) -> str:
    base_name = name.replace("\\", "/").rpartition("/")[2]
    printable = "".join(character if character.isprintable() else " " for character in base_name[-_MAX_NAME_LENGTH:])
    return printable.strip() or "attachment"


def _check_size(name: str, size: int) -> None:
    if size > MAX_ATTACHMENT_BYTES:
        limit_mb = MAX_ATTACHMENT_BYTES // 1024**2
        raise InputError(f"{name} is over the limit of {limit_mb} MB. Attach a smaller copy, or a part of it.")


def _compute_digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def _read_image(name: str, data: bytes, image_format: str) -> LoadedAttachment:
    from PIL import Image as pillow

    too_large_error = InputError(f"{name} has over {MAX_IMAGE_PIXELS // 10**6} million pixels. Scale it down.")
    try:
        with pillow.open(BytesIO(data), formats=[image_format]) as image:
            width, height = image.size
            if width * height > MAX_IMAGE_PIXELS:
                raise too_large_error
            # Only decoding detects a truncated file. A JPEG can be decoded at a reduced size, which is faster.
            image.draft(None, (1, 1))
            image.load()
    except InputError, pillow.DecompressionBombError:
        raise too_large_error from None
    except Exception:  # Each decoder raises a different exception type.
        raise InputError(f"{name} is a damaged or incomplete image. Save or download it again.") from None
    part = Image(
        name=name,
        digest=_compute_digest(data),
        size=len(data),
        media_type=f"image/{image_format}",
        width=width,
        height=height,
    )
    return LoadedAttachment(part, {part.digest: data})


def _read_pdf(name: str, data: bytes) -> LoadedAttachment:
    try:
        pages = _extract_pdf_pages(name, data)
    except InputError:
        raise
    except Exception:  # The parser raises almost any exception type.
        raise InputError(f"{name} is a damaged or incomplete PDF. Export or download it again.") from None
    text = "\n\n".join(pages).strip().encode(errors="replace")
    _check_size(f"The text of {name}", len(text))
    part = Pdf(
        name=name, digest=_compute_digest(data), size=len(data), pages=len(pages), text_digest=_compute_digest(text)
    )
    return LoadedAttachment(part, {part.digest: data, part.text_digest: text})


def _extract_pdf_pages(name: str, data: bytes) -> list[str]:
    import logging

    from pypdf import PdfReader
    from pypdf.errors import DependencyError, LimitReachedError

    # pypdf logs each recoverable error, which would otherwise be printed on the user's terminal.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    encrypted_error = InputError(f"{name} is encrypted. Save a copy without a password or restrictions.")
    too_large_error = InputError(
        f"{name} has over {MAX_PDF_PAGES:,} pages, or over {MAX_PDF_CONTENT_BYTES // 10**6} MB of text "
        "and drawings. Attach only the pages that you need."
    )
    deadline = thread_time() + MAX_PDF_SECONDS

    def check_deadline(*_: object) -> None:
        # Size alone does not bound the time: a small page can draw one large form XObject any number of times.
        if thread_time() > deadline:
            raise InputError(f"{name} takes too long to read. Attach only the pages that you need.")

    try:
        reader = PdfReader(BytesIO(data))
        # Providers reject these too, even if the password is empty.
        if reader.is_encrypted:
            raise encrypted_error
        if not reader.pages:
            raise InputError(f"{name} has no pages. Export it again.")
        if len(reader.pages) > MAX_PDF_PAGES:
            raise too_large_error
        content_bytes = 0
        for page in reader.pages:
            content = page.get_contents()
            content_bytes += 0 if content is None else len(content.get_data())
            if content_bytes > MAX_PDF_CONTENT_BYTES:
                raise too_large_error
        return [page.extract_text(visitor_operand_before=check_deadline) for page in reader.pages]
    except DependencyError:
        raise encrypted_error from None
    except LimitReachedError:
        raise too_large_error from None


def _read_text(name: str, data: bytes) -> LoadedAttachment:
    try:
        text = decode_text(data, name)
    except InputError:
        raise InputError(
            f"{name} is not text, a PDF, or a PNG, JPEG, GIF or WebP image. Convert it to one of those."
        ) from None
    if not text.strip():
        raise InputError(f"{name} is empty. Check that it was saved, and attach it again.")
    blob = text.encode()
    part = TextFile(name=name, digest=_compute_digest(blob), size=len(blob))
    return LoadedAttachment(part, {part.digest: blob})
