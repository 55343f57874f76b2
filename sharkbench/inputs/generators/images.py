"""Pixels, and the masks that go with them."""

import math

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.inputs.generators.base import Drawing, Generator, Request, floats, normal
from sharkbench.inputs.generators.layouts import grid_of

HIDDEN_PATCHES, REGIONS = 0.4, 36


def _pixels(name: str, request: Request) -> TensorSpec:
    return floats(name, request, getattr(request.config, "num_channels", 3), *request.image_size)


def _pixel_mask(name: str, request: Request) -> TensorSpec:
    return TensorSpec(name, request.int_type, (request.batch_size, *request.image_size), (0, 1), 1)


def _draw_corner(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """Smaller images are padded below and to the right."""
    mask = np.zeros(spec.shape)
    for row, image in enumerate(mask):
        height, width = (drawing.rng.integers(side // 2, side) + 1 for side in image.shape)
        image[(slice(height), slice(width)) if row or drawing.is_padded else ...] = 1
    return mask


def _patch_mask(name: str, request: Request) -> TensorSpec:
    patches = np.array(request.image_size) // request.config.patch_size
    return TensorSpec(name, "bool", (request.batch_size, int(math.prod(patches))))


def _real_patches(name: str, request: Request) -> TensorSpec:
    return TensorSpec(name, request.int_type, (request.batch_size, math.prod(grid_of(request))), (0, 1), 1)


def _regions(width: str) -> Generator:
    """What a detector found in an image."""
    return Generator(lambda name, request: floats(name, request, REGIONS, getattr(request.config, width)), normal)


GENERATORS = {
    "pixel_attention_mask": Generator(_real_patches, lambda spec, drawing: np.ones(spec.shape)),
    "visual_feats": _regions("visual_feat_dim"),
    "visual_pos": _regions("visual_pos_dim"),
    "pixel_values": Generator(_pixels, normal),
    "pixel_mask": Generator(_pixel_mask, _draw_corner),
    "bool_masked_pos": Generator(_patch_mask, lambda spec, drawing: drawing.rng.random(spec.shape) < HIDDEN_PATCHES),
}
