"""Images to a model's pixel values, by its own processor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sharkbench.core.signature import HEIGHT, WIDTH, EntryPoint
from sharkbench.errors import RequestError, summarise
from sharkbench.processing.context import Context
from sharkbench.processing.files import processor_settings, quiet_transformers
from sharkbench.processing.images import read_image
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import ANY_SIZE, Piece

# Their answers hold coordinates, so the image is never cropped.
UNCROPPED_TASKS = ("object-detection", "image-segmentation")
# Scaling the short side of a thinner strip would take gigabytes.
MAX_ASPECT_RATIO = 200


class ImagePreparer:
    def __init__(self, context: Context, entry: EntryPoint) -> None:
        self._channels, self._height, self._width = entry.inputs[0].shape[1:]
        self._entry, self._options = entry, processor_options(context)
        self._has_mask = any(spec.name == "pixel_mask" for spec in entry.inputs)
        self._may_crop, self._recipe = context.task not in UNCROPPED_TASKS, context.processing.get("image")
        self._processor = None if self._recipe else open_processor(context)

    def __call__(self, item: Item) -> list[Piece]:
        image = read_image(item.value)
        if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise RequestError(f"{item.name} is a strip of {image.width} by {image.height} pixels. Cut it into parts.")
        facts: dict[str, Any] = {"size": image.size}
        if self._recipe:
            pixels = _by_recipe(image, self._recipe, (self._width, self._height), self._channels)
        else:
            try:
                pixels = self._process(image, **self._options)
            except ValueError as error:
                raise RequestError(
                    f"The model's processor cannot take {item.name}, of {image.width} by {image.height} pixels "
                    f"({summarise(error, 1)}). Crop it nearer to a square."
                ) from error
        found = pixels.shape[1:]
        wanted = self._entry.nearest_shape({HEIGHT: found[0], WIDTH: found[1]})[2:]
        if found != wanted and not (self._has_mask and all(np.less_equal(found, wanted))):
            if self._has_mask:
                facts["warning"] = f"is scaled down to fit. Compile with --height {found[0]} --width {found[1]}."
            fit: Any = ImageOps.contain if self._has_mask else ImageOps.fit if self._may_crop else Image.Image.resize
            pixels = self._process(fit(image, wanted[::-1]), do_resize=False, do_center_crop=False, do_pad=False)
        elif found != wanted:
            facts["warning"] = f"is padded, which changes its answer a little. {ANY_SIZE}"
        return [Piece({"pixel_values": pixels, "pixel_mask": np.ones(pixels.shape[1:], bool)}, facts)]

    def _process(self, image: Image.Image, **changes: bool) -> np.ndarray:
        assert self._processor
        if self._channels == 1:
            image, changes = image.convert("L"), changes | {"do_convert_rgb": False}
        values = self._processor(image, return_tensors="np", input_data_format="channels_first", **changes)
        return values["pixel_values"][0]


def processor_options(context: Context) -> dict[str, bool]:
    return {"do_center_crop": False} if context.task in UNCROPPED_TASKS else {}


def open_processor(context: Context) -> Any:
    if not processor_settings(context.folder):
        raise RequestError(
            "This model came with no image processor. Save it in the model's folder, and compile again. "
            "Or give pixel_values with --inputs FILE.npz."
        )
    with quiet_transformers() as transformers:
        try:
            return transformers.AutoImageProcessor.from_pretrained(
                context.folder, backend="pil", trust_remote_code=False
            )
        except Exception as error:
            raise RequestError(
                f"The image processor in {context.folder} cannot be used ({summarise(error, 1)}). "
                "Give pixel_values with --inputs FILE.npz."
            ) from error


def _by_recipe(image: Image.Image, recipe: Mapping[str, Any], size: tuple[int, int], channels: int) -> np.ndarray:
    """As timm and torchvision do: scale to a little more than the size, and take the centre."""
    larger = [int(side / recipe["crop_share"] + 1e-6) for side in size]
    if recipe["crop_mode"] != "squash":
        covering = (
            [larger[0], larger[0] * image.height // image.width],
            [larger[1] * image.width // image.height, larger[1]],
        )
        larger = min(covering) if recipe["crop_mode"] == "border" else max(covering)
    image = image.resize((larger[0], larger[1]), Image.Resampling[recipe["interpolation"].upper()])
    image = image.convert("L" if channels == 1 else "RGB")
    cropped = Image.new(image.mode, size, tuple(round(255 * mean) for mean in recipe["mean"]))
    left, top = (
        round((whole - side) / 2) if whole >= side else -((side - whole) // 2)
        for whole, side in zip(larger, size, strict=True)
    )
    cropped.paste(image, (-left, -top))
    return ((np.atleast_3d(np.asarray(cropped)) / 255 - recipe["mean"]) / recipe["std"]).transpose(2, 0, 1)
