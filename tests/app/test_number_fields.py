from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchbook import InputError
from branchbook_app.components.number_fields import format_decimal, parse_decimal


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2,5", "2.5"),
        (" $2.50 ", "2.5"),
        ("0,075", "0.075"),
        (".5", "0.5"),
        ("1,000.50", "1000.5"),
        ("1.000,50", "1000.5"),
        ("1 000,5", "1000.5"),
        ("1,000,000", "1000000"),
        ("1.875", "1.875"),
    ],
)
def test_a_decimal_comma_or_point_is_read(text, expected):
    assert parse_decimal(text, "Input") == Decimal(expected)


@pytest.mark.parametrize("text", ["1,250", "-1", "two", "2,5,1", "nan", ".", "9" * 40])
def test_an_ambiguous_or_invalid_number_names_its_field(text):
    with pytest.raises(InputError, match=r"^Input: .* Type one"):
        parse_decimal(text, "Input")


@given(st.none() | st.decimals(0, 10**9, places=6))
def test_a_formatted_number_is_read_back(value):
    assert parse_decimal(format_decimal(value), "Input") == value
