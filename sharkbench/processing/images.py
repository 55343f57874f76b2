"""Reads an image as a person sees it: upright, in RGB, and with white behind what is transparent."""

import os
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sharkbench.core.errors import RequestError, summarise
from sharkbench.processing.items import existing_file

# Pillow would hand some others, such as EPS, to a program.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
MAX_PIXELS = 170_000_000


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
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Converting 16-bit grey would clip it to white.
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
