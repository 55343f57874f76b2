"""Reads an image as a person sees it: upright, in RGB, and with white behind what is transparent."""

import os
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from sharkbench.errors import RequestError, summarise
from sharkbench.processing.items import existing_file

# Pillow would hand some others, such as EPS, to a program.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
MAX_PIXELS = 170_000_000
# By EXIF orientation. Pillow's own function also rewrites the other tags, and fails on any that a camera mistyped.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(image: Any) -> Image.Image:
    """A file's path, a Pillow image, or an array of bytes as Pillow takes it."""
    if (
        isinstance(image, np.ndarray)
        and image.dtype == np.uint8
        and image.ndim > 1
        and image.shape[2:] in ((), (3,), (4,))
    ):
        image = Image.fromarray(image)
    if isinstance(image, Image.Image) and image.width and image.height:
        return _as_seen(image)
    if not isinstance(image, (str, os.PathLike)):
        raise RequestError("An image is a file's path, a Pillow image, or a uint8 array of [height, width, 3].")
    path = existing_file(image, "image")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _as_seen(opened)
    except Image.DecompressionBombError as error:
        raise RequestError(f"{path} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = "it is empty" if path.is_file() and not path.stat().st_size else summarise(error, 1)
        raise RequestError(
            f"{path} cannot be read as an image ({cause}). Save it again as one of {', '.join(FORMATS)}."
        ) from error


def _as_seen(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # A viewer shows the pixels, whatever is wrong with the EXIF.
        image = image.transpose(UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    if image.mode[0] in "IF":
        image = _grey_in_bytes(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _grey_in_bytes(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey. 32 bits have no agreed white, so the least usual one that holds all is taken."""
    values = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
    whites = [0xFFFF] if image.mode.startswith("I;16") else [1, 0xFF, 0xFFFF]
    white = next((each for each in whites if values.max() <= each), values.max())
    return Image.fromarray(np.rint(values / white * 0xFF).astype(np.uint8))
