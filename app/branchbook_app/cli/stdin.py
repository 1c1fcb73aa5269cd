"""Text on standard input."""

import os
import stat
import sys
import threading
from io import BytesIO
from typing import IO, Any

import click

from branchbook import InputError
from branchbook.core.text_decoding import decode_text
from branchbook.core.validation import MAX_TEXT_CHARACTERS
from branchbook_app.cli.output import print_message

_MAX_BYTES = 4 * MAX_TEXT_CHARACTERS
_NOTICE_DELAY_SECONDS = 1


class InputFile(click.File):
    """A binary file option, for which "-" is standard input."""

    def __init__(self) -> None:
        super().__init__("rb")

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> IO[Any]:
        if value != "-":
            return super().convert(value, param, ctx)
        file = BytesIO(read_stdin())
        file.name = "Standard input"
        return file


def read_stdin(max_bytes: int = _MAX_BYTES, hint: str = "") -> bytes:
    """Read standard input to its end. If that is slow, print a notice and `hint` on standard error."""
    message = f"Waiting for standard input to end. {'Ctrl-D ends it.' if sys.stdin.isatty() else hint}".strip()
    notice = threading.Timer(_NOTICE_DELAY_SECONDS, print_message, [message], {"err": True, "dim": True})
    notice.start()
    try:
        data = sys.stdin.buffer.read(max_bytes + 1)
    finally:
        notice.cancel()
    if len(data) > max_bytes:
        raise InputError(f"Standard input has more than {max_bytes:,} bytes, the most that this reads. Send less.")
    return data


def prepend_stdin(prompt: str | None) -> str:
    """Return standard input followed by `prompt`. A `prompt` of None or "-" counts as empty."""
    prompt = "" if prompt in (None, "-") else prompt
    # A character device is a terminal or /dev/null, which nohup opens write-only.
    if stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode):
        return prompt or ""
    data = read_stdin(hint="To send the prompt without it, add </dev/null to the command." if prompt else "")
    piped_text = decode_text(data, "The piped text").rstrip("\r\n") if data else ""
    return "\n\n".join(filter(None, (piped_text, prompt)))
