"""Finding and replacing secrets in text: in provider errors, MCP servers' logs and exports."""

import re
from base64 import b64encode
from urllib.parse import quote

KEY_PLACEHOLDER = "[key]"
# A shorter value, such as "x" or "true", also occurs inside ordinary words.
MIN_SECRET_LENGTH = 8


def redact_secret(text: str, secret: str, placeholder: str = KEY_PLACEHOLDER) -> str:
    """Replace every encoding of `secret` in `text` with `placeholder`. A short one is replaced only as a whole word."""
    if len(secret) >= MIN_SECRET_LENGTH:
        pattern = build_secret_pattern(*encode_secret(secret))
    else:
        pattern = rf"(?<!\w)({build_secret_pattern(secret, quote(secret, safe='', errors='replace'))})(?!\w)"
    return re.sub(pattern, lambda _: placeholder, text)


def encode_secret(secret: str) -> set[str]:
    """Return `secret` as it appears in plain text, a URL, a JSON string, and base64 at each of its three alignments."""
    data = secret.encode(errors="replace")
    # The characters at either end also depend on the neighbouring bytes.
    in_base64 = (b64encode(bytes(pad) + data)[(pad * 4 + 2) // 3 : (pad + len(data)) * 4 // 3] for pad in range(3))
    return {secret, quote(data, safe=""), secret.replace("/", r"\/"), *map(bytes.decode, in_base64)}


def build_secret_pattern(*encodings: str) -> str:
    """Match any of `encodings`, longest first. Whitespace may separate the characters, as when a PDF wraps a key."""
    return "|".join(r"\s*".join(map(re.escape, encoding)) for encoding in sorted(encodings, key=len, reverse=True))
