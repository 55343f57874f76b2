"""What a generator of inputs is given, and what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sharkbench.core.signature import TensorSpec

# The axes of an input: each a size, or the name of one that the request sets.
Layout = tuple[int | str, ...]


@dataclass(frozen=True)
class Request:
    """`config` and `processor` are the model's own; the rest says what the inputs are like.

    A prompt has no end token. `shapes` holds those that only the model's parts together can tell. An input in
    `layouts` is normal floats, whatever its name. `text_length` is that of any tokens beside a recording.
    """

    config: Any
    batch_size: int
    seq_len: int = 0
    image_size: tuple[int, int] = (0, 0)
    is_prompt: bool = False
    processor: Mapping[str, Any] = field(default_factory=dict)
    int_type: str = "int64"
    float_type: str = "float32"
    # A row that is padded keeps at least so many tokens or samples.
    least_length: int = 1
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    text_length: int | None = None


@dataclass(frozen=True)
class Drawing:
    """What one set of inputs is drawn from. `real` masks the tokens or samples that are no padding, for them all."""

    request: Request
    real: np.ndarray
    is_padded: bool
    rng: np.random.Generator


@dataclass(frozen=True)
class Generator:
    spec: Callable[[str, Request], TensorSpec]
    draw: Callable[[TensorSpec, Drawing], np.ndarray]


def floats(name: str, request: Request, *row: int) -> TensorSpec:
    return TensorSpec(name, request.float_type, (request.batch_size, *row))


def normal(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """Normalised pixels, samples and latents have about this spread, and mostly stay within this range."""
    return drawing.rng.standard_normal(spec.shape).clip(-2.5, 2.5)
