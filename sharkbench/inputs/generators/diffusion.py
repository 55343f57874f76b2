"""The inputs of a diffusion pipeline's parts. Their shapes come with the Request."""

from collections.abc import Callable

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.inputs.generators.base import Drawing, Generator, Request, floats, normal

TRAINING_STEPS = 1000


def _row(name: str, request: Request) -> TensorSpec:
    return floats(name, request, *request.shapes[name])


def _shared(name: str, request: Request) -> TensorSpec:
    """One for the whole batch."""
    return TensorSpec(name, request.float_type, request.shapes[name])


def _uniform(low: float, high: float) -> Callable[[TensorSpec, Drawing], np.ndarray]:
    return lambda spec, drawing: drawing.rng.uniform(low, high, spec.shape)


def _whole_numbers(limit: int, spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """Multiples of 8, which every float type holds exactly. Their sines would make much of a rounding."""
    return drawing.rng.integers(0, max(limit // 8, 1), spec.shape) * 8


def _draw_sizes(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """Sizes and corners of the picture, in pixels."""
    return _whole_numbers(max(drawing.request.image_size), spec, drawing)


NORMAL = (
    "sample", "latent_sample", "encoder_hidden_states", "text_embeds", "timestep_cond", "image_embeds",
    "image_hidden_states", "down_block_additional_residuals", "mid_block_additional_residual",
)  # fmt: skip
GENERATORS = {
    **dict.fromkeys(NORMAL, Generator(_row, normal)),
    "timestep": Generator(_row, lambda spec, drawing: _whole_numbers(TRAINING_STEPS, spec, drawing)),
    "time_ids": Generator(_row, _draw_sizes),
    "controlnet_cond": Generator(_row, _uniform(0, 1)),
    "conditioning_scale": Generator(_shared, _uniform(0.5, 1.5)),
    "ip_adapter_masks": Generator(_row, lambda spec, drawing: drawing.rng.random(spec.shape) < 0.6),
}
