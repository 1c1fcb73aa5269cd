import os
import random
from hashlib import sha256
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from branchbook.core.errors import InputError
from branchbook.runs import attachments
from branchbook.runs.attachments import MAX_ATTACHMENT_BYTES, read_attachment, read_attachment_file

IMAGE_FORMATS = ["png", "jpeg", "gif", "webp"]


def build_image(image_format):
    file = BytesIO()
    Image.frombytes("RGB", (64, 48), random.Random(1).randbytes(64 * 48 * 3)).save(file, image_format)
    return file.getvalue()


def build_pdf(page_count=2, password=None):
    writer, file = PdfWriter(), BytesIO()
    font = DictionaryObject({NameObject("/BaseFont"): NameObject("/Helvetica")})
    font[NameObject("/Subtype")] = NameObject("/Type1")
    for number in range(page_count):
        page, content = writer.add_blank_page(200, 200), DecodedStreamObject()
        page["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
        content.set_data(b"BT /F 12 Tf (Page %d) Tj ET" % number)
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
def test_an_image_is_detected_by_its_content(image_format):
    data = build_image(image_format)
    attachment = read_attachment("notes.txt", data)
    assert (attachment.part.media_type, attachment.part.width, attachment.part.height) == (
        f"image/{image_format}",
        64,
        48,
    )
    assert attachment.blobs == {sha256(data).hexdigest(): data}


def test_a_pdf_is_kept_with_its_text():
    data = build_pdf()
    attachment = read_attachment("a.png", data)
    assert attachment.part.pages == 2
    assert attachment.blobs == {attachment.part.digest: data, attachment.part.text_digest: b"Page 0\n\nPage 1"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_becomes_utf8(encoding):
    attachment = read_attachment("a.pdf", "café\r\n".encode(encoding))
    assert attachment.part.type == "text_file"
    assert attachment.blobs == {attachment.part.digest: "café\r\n".encode()}


@pytest.mark.parametrize("name", ["/home/me/a.txt", "C:\\Users\\me\\a.txt", "../a.txt\n"])
def test_only_the_base_name_is_kept(name):
    assert read_attachment(name, b"x").part.name == "a.txt"


INVALID_FILES = {
    **{
        f"cut {image_format}": (build_image(image_format)[:-400], "damaged or incomplete image")
        for image_format in IMAGE_FORMATS
    },
    "cut pdf": (build_pdf()[:-200], "damaged or incomplete PDF"),
    "locked pdf": (build_pdf(password="secret"), "encrypted"),
    "no pages": (build_pdf(0), "no pages"),
    "empty": (b"", "empty"),
    "only a mark": (b"\xef\xbb\xbf\r\n", "empty"),
    "bitmap": (build_image("bmp"), "Convert it"),
    "zeros": (bytes(100), "Convert it"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_errors_name_the_cause(case):
    data, cause = INVALID_FILES[case]
    with pytest.raises(InputError, match=f"^thing .*{cause}"):
        read_attachment("thing", data)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_IMAGE_PIXELS", 100, "pixels"),
        ("MAX_PDF_PAGES", 1, "pages"),
        ("MAX_PDF_CONTENT_BYTES", 10, "drawings"),
        ("MAX_PDF_SECONDS", -1, "too long"),
    ],
)
def test_limits(monkeypatch, limit, value, cause):
    monkeypatch.setattr(attachments, limit, value)
    with pytest.raises(InputError, match=cause):
        read_attachment("a", build_image("png") if cause == "pixels" else build_pdf())


def test_a_corrupt_file_is_loaded_or_rejected():
    rng, rejected_count = random.Random(1), 0
    for original in [build_pdf(), *map(build_image, IMAGE_FORMATS)] * 40:
        data = bytearray(original)
        for _ in range(5):
            data[rng.randrange(12, 600)] = rng.randrange(256)
        try:
            assert bytes(data) in read_attachment("a", bytes(data)).blobs.values()
        except InputError:
            rejected_count += 1
    assert rejected_count > 40


def test_files(tmp_path):
    (tmp_path / "a.txt").write_text("hello")
    assert read_attachment_file(tmp_path / "a.txt") == read_attachment("a.txt", b"hello")
    for path, cause in [(tmp_path, "directory"), (tmp_path / "gone", "No such"), (Path(os.devnull), "device")]:
        with pytest.raises(InputError, match=cause):
            read_attachment_file(path)


def test_an_oversized_file_is_not_opened(tmp_path, monkeypatch):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(MAX_ATTACHMENT_BYTES + 1)
    monkeypatch.setattr(Path, "open", None)
    with pytest.raises(InputError, match="limit of 20 MB"):
        read_attachment_file(tmp_path / "big")
