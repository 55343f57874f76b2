"""Generates inputs from a model's config, by input name: seeded, in range, and with real padding."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from sharkbench.core.signature import Arrays, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.inputs.generators import audio, diffusion, images, series, text
from sharkbench.inputs.generators.base import Drawing, Generator, Request, normal
from sharkbench.inputs.generators.layouts import shape_of
from sharkbench.inputs.generators.plugins import GROUP, plugged_in, plugins

# "longest" is a tokenizer's batch: one row fills the length. The others pad every row.
Padding = Literal["longest", "light", "heavy"]
CHECKED_PADDINGS: tuple[Padding, ...] = ("longest", "light", "heavy")
BUILT_IN = text.GENERATORS | images.GENERATORS | audio.GENERATORS | series.GENERATORS | diffusion.GENERATORS
LAID_OUT = Generator(
    lambda name, request: TensorSpec(name, request.float_type, shape_of(request.layouts[name], request)), normal
)


def generator_for(name: str, request: Request) -> Generator | None:
    """The items of a list, such as residuals_0, share the list's."""
    if name in plugins():
        return plugged_in(name)
    return LAID_OUT if name in request.layouts else BUILT_IN.get(re.sub(r"_\d+$", "", name))


def real_tokens(batch_size: int, seq_len: int, padding: Padding, rng: np.random.Generator) -> np.ndarray:
    longest = seq_len // 3 if padding == "heavy" else seq_len - 1
    lengths = rng.integers(longest // 2, longest + 1, batch_size).clip(min(2, max(seq_len - 1, 1)))
    if padding == "longest":
        lengths[0] = seq_len
    return np.arange(seq_len) < lengths[:, None]


def known_spec(name: str, request: Request) -> TensorSpec | None:
    generator = generator_for(name, request)
    try:
        return generator.spec(name, request) if generator else None
    except (AttributeError, KeyError):  # This config lacks what the shape follows from.
        return None


def specs_for(names: Iterable[str], request: Request) -> dict[str, TensorSpec]:
    specs = {name: known_spec(name, request) for name in names}
    if unknown := [name for name, spec in specs.items() if spec is None]:
        raise RequestError(
            f"No generator knows how to make {', '.join(unknown)} for this model. Give all of {', '.join(specs)} "
            f"with --inputs FILE.npz, or install a plugin with that name in the entry point group {GROUP}."
        )
    return {name: spec for name, spec in specs.items() if spec}


def generate(specs: dict[str, TensorSpec], request: Request, padding: Padding, seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    real = real_tokens(request.batch_size, request.seq_len, padding, rng)
    real[:, : request.least_length] = True
    drawing = Drawing(request, real, padding != "longest", rng)
    generators = {name: generator for name in specs if (generator := generator_for(name, request))}
    return {name: np.asarray(each.draw(specs[name], drawing), specs[name].dtype) for name, each in generators.items()}
