"""Writes what the reference gave, as one set of a Golden."""

from pathlib import Path

import numpy as np

from sharkbench.core.golden import Bound, Expected, GoldenSet
from sharkbench.core.signature import Arrays
from sharkbench.workloads.variations import Private


def write_set(
    folder: Path, prefix: str, entry_point: str, inputs: Arrays, outputs: Arrays, bounds: dict[str, Bound]
) -> GoldenSet:
    def save(kind: str, index: int, array: np.ndarray) -> str:
        np.save(folder / f"{prefix}_{kind}{index}.npy", np.asarray(array, order="C"))
        return f"{prefix}_{kind}{index}.npy"

    expected = {
        name: Expected(save("output", index, outputs[name]), bounds[name]) for index, name in enumerate(outputs)
    }
    files = {name: save("input", index, inputs[name]) for index, name in enumerate(inputs)}
    return GoldenSet(entry_point, files, expected, private=isinstance(inputs, Private))
