"""Encoding detection and decoding of users' files."""

from branchbook.core.errors import InputError
from branchbook.core.hints import HintedText

SUGGESTED_ENCODINGS = ("utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "mac-roman", "shift_jis", "gb18030", "big5")
# cp437's box-drawing model outscores cp1252 on indented text, and cp850 has the same accented letters.
# hz and utf-7 are 7-bit encodings, so they would match plain ASCII such as "~{ab~}".
_EXCLUDED_ENCODINGS = ("cp437", "hz", "utf-7")


def detect_encoding(data: bytes, file_name: str, *, is_truncated: bool = False) -> str:
    """Return a Python codec name. With `is_truncated`, `data` may end within a character."""
    import chardet

    # chardet tolerates an incomplete last character only if `data` is longer than `max_bytes`.
    max_bytes = len(data) - 1 if is_truncated else len(data) + 1
    result = chardet.detect(
        data, max_bytes=max_bytes, exclude_encodings=_EXCLUDED_ENCODINGS, prefer_superset=True, compat_names=False
    )
    if encoding := result["encoding"]:
        return encoding
    raise InputError(f"{file_name} is not readable as text. Save it as UTF-8 text and try again.")


def decode_text(data: bytes, file_name: str, encoding: str | None = None) -> str:
    """Return the text without its byte-order mark. `encoding` is detected unless it is given."""
    encoding = validate_encoding(encoding) if encoding else detect_encoding(data, file_name)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line_number = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise InputError(
            f"{file_name} is not readable as text: line {line_number:,} is not valid {encoding}. "
            "Save it as UTF-8 text and try again."
        ) from None


def validate_encoding(encoding: str) -> str:
    """Return `encoding` if it names a text codec."""
    try:
        b"test".decode(encoding, errors="replace")
    except LookupError, ValueError:
        raise InputError(f"{encoding!r} is not a text encoding. Use a name such as utf-8 or cp1252.") from None
    return encoding


def describe_detected_encoding(encoding: str) -> str | None:
    """Return a note for the user, or None for Unicode, whose detection is reliable."""
    if encoding.startswith("utf"):
        return None
    return HintedText(f"The encoding was detected as {encoding}. If letters look wrong, set the encoding.", "encoding")
