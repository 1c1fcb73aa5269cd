"""Transcodes images to fit a host's limits, and encodes base64. Results are cached, as every later turn needs them."""

from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache, cached

from branchbook.core.base_model import Json
from branchbook.providers.history.adaptation_log import AdaptationKind

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_CACHE_BYTES = 128 * 2**20
# The fixed size charged to each cache entry, so that cached failures are bounded too.
_ENTRY_OVERHEAD_BYTES = 1024
_FORMATS = ("png", "jpeg", "gif", "webp", "bmp", "tiff")
_JPEG_QUALITY = 88


class ImageLimits(NamedTuple):
    formats: tuple[str, ...]
    max_side: int
    max_base64_bytes: int


@dataclass(frozen=True)
class EncodedImage:
    base64: str
    # The fields of an `Image` that describe this data.
    metadata: Json
    adaptation: AdaptationKind | None


def get_base64_size(data: bytes) -> int:
    return (len(data) + 2) // 3 * 4


@cached(
    LRUCache(_CACHE_BYTES, lambda text: _ENTRY_OVERHEAD_BYTES + len(text)), key=lambda digest, data: digest, lock=Lock()
)
def encode_base64(digest: str, data: bytes) -> str:
    return b64encode(data).decode()


@cached(
    LRUCache(_CACHE_BYTES, lambda fitted: _ENTRY_OVERHEAD_BYTES + (len(fitted.base64) if fitted else 0)),
    key=lambda digest, data, limits: (digest, limits),
    lock=Lock(),
)
def encode_image(digest: str, data: bytes, limits: ImageLimits) -> EncodedImage | None:
    """Encode `data` within `limits`, or return None if it cannot be decoded. `digest` is the cache key.

    The format and dimensions are read from `data`, not from the attachment's metadata.
    """
    from PIL import Image as pillow

    try:
        with pillow.open(BytesIO(data), formats=_FORMATS) as image:
            # Pillow reports a phone's JPEG with a second frame as MPO.
            image_format, size = str(image.format).lower().replace("mpo", "jpeg"), image.size
            is_too_large = max(size) > limits.max_side or get_base64_size(data) > limits.max_base64_bytes
            adaptation = (
                AdaptationKind.IMAGE_DOWNSCALED
                if is_too_large
                else None
                if image_format in limits.formats
                else AdaptationKind.IMAGE_CONVERTED
            )
            if adaptation:
                data, image_format, size = _transcode_image(image, image_format, limits)
                digest = sha256(data).hexdigest()
            else:
                # Only decoding detects corruption. A JPEG can be decoded at a reduced size, which is faster.
                image.draft(None, (1, 1))
                image.load()
    except MemoryError:
        raise
    except Exception:  # Each decoder reports damage in its own way.
        return None
    metadata = {
        "digest": digest,
        "size": len(data),
        "media_type": f"image/{image_format}",
        "width": size[0],
        "height": size[1],
    }
    return EncodedImage(b64encode(data).decode(), metadata, adaptation)


def _transcode_image(image: Picture, image_format: str, limits: ImageLimits) -> tuple[bytes, str, tuple[int, int]]:
    """Encode a non-JPEG as PNG if that fits, which keeps small text sharp. Otherwise downscale a JPEG until it fits."""
    from PIL import Image as pillow
    from PIL import ImageOps

    image.draft(None, (limits.max_side, limits.max_side))
    image = ImageOps.exif_transpose(image)
    if image.mode == "I;16":
        # Converting alone would clip 16-bit greys to white.
        image = image.point(lambda grey: grey / 257)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    max_side, image_format = limits.max_side, "jpeg" if image_format == "jpeg" else "png"
    while True:
        image.thumbnail((max_side, max_side), pillow.Resampling.LANCZOS)
        if image_format == "jpeg" and image.mode == "RGBA":
            image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image).convert("RGB")
        buffer = BytesIO()
        image.save(buffer, image_format, quality=_JPEG_QUALITY, compress_level=3, icc_profile=None)
        if get_base64_size(data := buffer.getvalue()) <= limits.max_base64_bytes:
            return data, image_format, image.size
        if image_format == "jpeg":
            max_side = max(image.size) * 3 // 4
        image_format = "jpeg"
