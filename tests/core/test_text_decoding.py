import random

import pytest

from branchbook.core.errors import InputError
from branchbook.core.text_decoding import decode_text

WESTERN_TEXTS = ["café", "Größe", "naïve “quotes” – ok", "Price: €5", "£10", "It’s fine", "5 µm ± 2", "a;é\r\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", WESTERN_TEXTS)
def test_short_western_text(text, encoding):
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Où est le café près d’ici ? Il coûte 5 €.", "cp1252"),
        ("Die Größe der Straße ändert sich – überall.", "cp1252"),
        ("Où est le café près d'ici ? Là, à côté.", "mac-roman"),
        ("Πόσα νησιά έχει η χώρα και πού βρίσκονται;", "cp1253"),
        ("כמה ימים יש בשבוע ומה שמותיהם?", "cp1255"),
        ("Türkiye'nin başkenti neresidir ve nüfusu kaçtır?", "cp1254"),
        ("Привет, как дела? Что нового?", "koi8-r"),
        ("Die Größe der Straße ändert sich überall, für jeden.", "cp437"),
        ("Привет, как дела?", "cp1251"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("こんにちは、世界", "cp932"),
        ("A line with no byte-order mark", "utf-16-le"),
        *(
            (text, "utf-8")
            for text in ("", "+AGE-", "1+AAAAAAAA-2", "~{ab~}", "\x1b[31mred\x1b[0m", "BMW", "MZ", "ID3 tags")
        ),
        *((text, "utf-8") for text in ("<meta charset='windows-1252'>é", "# coding: cp1251\né")),
        pytest.param("a" * 300_000 + "é", "utf-8", id="late accent"),
    ],
)
def test_other_text(text, encoding):
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize("text", WESTERN_TEXTS)
def test_explicit_encoding_overrides_detection(text):
    assert decode_text(text.encode("cp1252"), "a.txt", "Windows-1252") == text
    assert decode_text(text.encode("utf-8-sig"), "a.txt", "utf8") == text


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-8", "line 2 is not valid utf-8"), *((name, "not a text encoding") for name in ("nope", "base64", "a\0"))],
)
def test_unusable_encoding_is_rejected(encoding, message):
    with pytest.raises(InputError, match=message):
        decode_text(b"one\ncaf\xe9 noir", "a.txt", encoding)


def test_short_utf8_is_never_misread():
    rng = random.Random(1)
    for _ in range(3000):
        text = "".join(rng.choices("ab1 \n\t,+-~{éß£×°€’яж日本한😀", k=rng.randint(1, 8)))
        assert decode_text(text.encode(), "a.txt") == text


def test_binary_is_refused():
    with pytest.raises(InputError, match=r"a\.bin is not readable as text"):
        decode_text(random.Random(1).randbytes(2000), "a.bin")
