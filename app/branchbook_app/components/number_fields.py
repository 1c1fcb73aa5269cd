"""Fields for numbers with a fraction. A browser's own number field drops a typed comma, so that "2,5" becomes 25."""

import re
from decimal import Decimal
from typing import Any

import streamlit as st

from branchbook import InputError
from branchbook.core.formatting import truncate_line

_POINT_DECIMAL = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d*)?")
_COMMA_DECIMAL = re.compile(r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*),\d+")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")
_IGNORED = re.compile(r"[\s$]")
_MAX_CHARACTERS = 32


def parse_decimal(text: str, label: str) -> Decimal | None:
    """Read a non-negative number with a decimal point or comma. Empty `text` gives None; `label` names it in errors."""
    digits = _IGNORED.sub("", text)
    if not digits:
        return None
    if _AMBIGUOUS.fullmatch(digits):
        interpretations = f"{digits.replace(',', '')} or {digits.replace(',', '.')}"
        raise InputError(f'{label}: "{digits}" could mean {interpretations}. Type one of those.')
    if len(digits) <= _MAX_CHARACTERS:
        if _POINT_DECIMAL.fullmatch(digits):
            return Decimal(digits.replace(",", ""))
        if _COMMA_DECIMAL.fullmatch(digits):
            return Decimal(digits.replace(".", "").replace(",", "."))
    raise InputError(f'{label}: "{truncate_line(text, 40)}" is not a number of 0 or more. Type one such as 2.5.')


def format_decimal(value: Decimal | None) -> str:
    """The text that `parse_decimal` reads back as `value`."""
    return "" if value is None else f"{value.normalize():f}"


def render_decimal_input(label: str, value: Decimal | None = None, **options: Any) -> Decimal | None:
    """Render a text field, forwarding `options`, and parse it immediately. Raises InputError.

    In a form, use `st.text_input` and call `parse_decimal` on submit, so that an error does not hide the button.
    """
    return parse_decimal(st.text_input(label, format_decimal(value), **options), label)
