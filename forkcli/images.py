"""Every image is checked where it enters, for one that the API refuses would block all later requests."""

import base64
import io
import warnings

from forkcli.protocol.blocks import Block
from forkcli.protocol.errors import ToolError

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
LONGEST_SIDE = 1568  # below the limit that holds once a request has over 20 images
MOST_BYTES = 1 << 20  # so that a few dozen still fit in one request
_ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")


def image_block(data: bytes) -> Block:
    """Shrunk or converted where that is needed."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=[*_ACCEPTED, "BMP", "TIFF"])
            image.load()
        kind = image.format or ""
        if kind not in _ACCEPTED or max(image.size) > LONGEST_SIDE or len(data) > MOST_BYTES:
            small = ImageOps.exif_transpose(image).convert("RGBA")
            small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            for kind, mode in (("PNG", "RGBA"), ("JPEG", "RGB")):
                small.convert(mode).save(buffer := io.BytesIO(), kind)
                if len(data := buffer.getvalue()) <= MOST_BYTES:
                    break
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise ToolError("The image is damaged, too large, or of a kind that cannot be read.") from None
    source = {"type": "base64", "media_type": f"image/{kind.lower()}", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}
