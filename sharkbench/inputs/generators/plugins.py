"""Generators that other packages register."""

from collections.abc import Callable
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.errors import RequestError, summarise
from sharkbench.inputs.generators.base import Generator, Request

GROUP = "sharkbench.generators"


@cache
def plugins() -> dict[str, metadata.EntryPoint]:
    return {each.name: each for each in metadata.entry_points(group=GROUP)}


def plugin_versions() -> dict[str, str | None]:
    return {f"{name} = {each.value}": each.dist.version if each.dist else None for name, each in plugins().items()}


def plugged_in(name: str) -> Generator:
    def draw(request: Request, rng: np.random.Generator) -> np.ndarray:
        height, width = request.image_size
        sizes = {"batch_size": request.batch_size, "seq_len": request.seq_len, "height": height, "width": width}
        try:
            function: Callable[..., Any] = plugins()[name].load()
            return np.asarray(function(request.config, sizes, rng))
        except Exception as error:
            raise RequestError(
                f"The plugin {plugins()[name].value} cannot make {name}. Mend it, or uninstall it.\n{summarise(error)}"
            ) from error

    def spec(name: str, request: Request) -> TensorSpec:
        array = draw(request, np.random.default_rng(0))
        types = {"f": request.float_type, "i": request.int_type, "u": request.int_type, "b": "bool"}
        if array.dtype.kind not in types:
            raise RequestError(
                f"The plugin {plugins()[name].value} gave {array.dtype} for {name}. Make it give numbers."
            )
        return TensorSpec(name, types[array.dtype.kind], array.shape)

    return Generator(spec, lambda _, drawing: draw(drawing.request, drawing.rng))
