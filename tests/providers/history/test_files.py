"""Images and PDFs, in each target's formats and limits."""

from base64 import b64decode
from io import BytesIO

import pytest
from PIL import Image as pillow
from pypdf import PdfWriter

from branchbook.providers.history.adapt import adapt_history
from tests.providers.history.histories import (
    BLOBS,
    get_model,
    make_attachment,
    make_image,
    make_image_bytes,
    make_prompt,
    make_reply,
)
from tests.runs.test_attachments import build_pdf


def make_limited_model(name="openai", **limits):
    return get_model(name).copy_with(quirks=get_model(name).quirks.copy_with(**limits))


def adapt_part(part, model, blobs=BLOBS, **options):
    result = adapt_history([make_prompt(part)], model, blobs, **options)
    return result.messages[0].parts[0], result


def open_image(part, result):
    return pillow.open(BytesIO(b64decode(result.media[part.digest])))


def test_an_old_image_is_a_marker_or_a_description_only_for_a_text_model():
    leaf = make_image()
    history = [make_prompt(leaf, "What colour?"), make_reply("Green"), make_prompt("Name a fruit of that colour")]
    text_only_result = adapt_history(history, get_model("deepseek"), BLOBS)
    assert (text_only_result.messages[0].parts[0].text, text_only_result.media) == ("[Image not shown: leaf.png]", {})
    assert text_only_result.adaptations == ("Replaced the image leaf.png with a marker: this model reads only text",)
    described, _ = adapt_part(leaf, get_model("deepseek"), descriptions={leaf.digest: "A green leaf"})
    assert described.text == "[Description of the image leaf.png]\nA green leaf"
    vision_result = adapt_history(history, get_model("openai"), BLOBS, descriptions={leaf.digest: "A green leaf"})
    assert b64decode(vision_result.media[leaf.digest]) == BLOBS[leaf.digest] and vision_result.adaptations == ()


def test_an_assumed_lack_of_image_input_is_not_stated_as_a_fact():
    _, result = adapt_part(make_image(), get_model("deepseek").copy_with(assumed_capabilities=("images",)))
    assert "it is not known whether this model reads images" in result.adaptations[0]


def test_many_changes_of_a_kind_make_one_sentence():
    result = adapt_history([make_prompt(*(make_image(seed=seed) for seed in range(5)))], get_model("deepseek"), BLOBS)
    assert result.adaptations == ("Replaced 5 images with a marker: this model reads only text",)


@pytest.mark.parametrize(("name", "kind", "expected_format"), [("xai", "gif", "png"), ("ollama", "webp", "png")])
def test_a_format_is_converted_once(name, kind, expected_format):
    part, result = adapt_part(make_image(kind), get_model(name))
    assert (part.media_type, open_image(part, result).format) == (f"image/{expected_format}", expected_format.upper())
    assert result.adaptations == (f"Converted the image leaf.{kind} to a format that this provider takes",)
    assert adapt_part(make_image(kind), get_model(name))[1].media[part.digest] is result.media[part.digest]


def test_a_large_photo_is_downscaled_with_its_exif_orientation():
    exif = pillow.Exif()
    exif[0x0112] = 6
    part, result = adapt_part(make_image("jpeg", size=(4000, 40), exif=exif), get_model("anthropic"))
    assert open_image(part, result).size == (part.width, part.height) == (20, 2000)
    assert result.adaptations == ("Shrank the image leaf.jpeg to fit this provider's limits",)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_an_oversized_image_is_compressed_below_the_byte_limit(mode):
    part, result = adapt_part(make_image(size=(300, 200), mode=mode), make_limited_model(max_image_bytes=9000))
    assert len(result.media[part.digest]) <= 9000 and open_image(part, result).format == "JPEG"


def test_16_bit_greyscale_is_scaled_not_clipped():
    file = BytesIO()
    pillow.new("I;16", (40, 40), 128 * 257).save(file, "png")
    part, result = adapt_part(make_attachment("scan.png", file.getvalue()), make_limited_model(max_image_side=10))
    assert open_image(part, result).getpixel((5, 5)) == (128, 128, 128)


def test_an_image_is_sent_with_its_detected_media_type():
    part, _ = adapt_part(make_image("jpeg").copy_with(media_type="image/png"), get_model("anthropic"))
    assert part.media_type == "image/jpeg"


@pytest.mark.parametrize("data", [b"", b"not an image", make_image_bytes(size=(64, 64))[:2000], None])
def test_a_damaged_or_missing_image_is_a_marker(data):
    digest = f"damaged {data and len(data)}"
    part, result = adapt_part(
        make_image().copy_with(digest=digest), get_model("openai"), {} if data is None else {digest: data}
    )
    assert (part.text, result.media) == ("[File not readable: leaf.png]", {})
    assert "missing or damaged" in result.adaptations[0]


@pytest.mark.parametrize(
    "model", [get_model("deepseek"), get_model("ollama"), get_model("vllm"), make_limited_model(max_pdf_pages=1)]
)
def test_a_pdf_that_cannot_be_sent_goes_as_its_text(model):
    part, result = adapt_part(make_attachment("a.pdf", build_pdf()), model)
    assert (part.text, result.media) == ("[File: a.pdf]\nPage 0\n\nPage 1", {})
    assert result.adaptations[0].startswith("Sent the text of the PDF a.pdf")


def test_a_pdf_without_text_becomes_a_marker():
    writer, file = PdfWriter(), BytesIO()
    writer.add_blank_page(20, 20)
    writer.write(file)
    part, result = adapt_part(make_attachment("scan.pdf", file.getvalue()), get_model("deepseek"))
    assert "has no text" in part.text
    assert result.adaptations == ("Found no text in the PDF scan.pdf, so only a marker was sent",)


def test_oldest_images_are_evicted_in_batches_over_the_limit():
    history, media_counts = [], []
    for number in range(12):
        history += [make_prompt(make_image(seed=number)), make_reply("Seen")]
        result = adapt_history(history[:-1], make_limited_model(max_images=6), BLOBS)
        assert result.messages[-1] is history[-2]
        media_counts.append(len(result.media))
    assert media_counts == [1, 2, 3, 4, 5, 6, 3, 4, 5, 6, 3, 4]
    assert result.adaptations[0].startswith("Replaced 8 files with text, oldest first")


def test_the_newest_prompt_keeps_all_the_files_that_fit():
    files = [make_image(seed=number) for number in range(5)]
    result = adapt_history(
        [make_prompt(*files)], make_limited_model(max_media_bytes=(files[0].size + 2) // 3 * 4 * 4), BLOBS
    )
    assert result.messages[0].parts[1:] == tuple(files[1:]) and len(result.media) == 4
