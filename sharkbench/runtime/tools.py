"""The arguments with which IREE's command-line tools call an Artifact, from inside its folder."""

import numpy as np

from sharkbench.core.archive import SCOPE, WEIGHTS_FILE
from sharkbench.core.golden import Golden, GoldenSet
from sharkbench.core.manifest import GOLDEN_FOLDER, MODULE_FILE
from sharkbench.runtime.scalars import to_number

CPU_DRIVER = "local-task"


def call_arguments(function: str, inputs: list[str], driver: str) -> list[str]:
    return [
        f"--device={driver}",
        f"--module={MODULE_FILE}",
        f"--parameters={SCOPE}={WEIGHTS_FILE}",
        f"--function={function}",
        *(f"--input={each}" for each in inputs),
    ]


def inputs_of(golden: Golden, golden_set: GoldenSet) -> list[str]:
    """The tools read a tensor from its file, and a scalar only as a number."""
    return [
        str(to_number(golden.array(file))) if name in golden.signature.scalars else f"@{GOLDEN_FOLDER}/{file}"
        for name, file in golden_set.inputs.items()
    ]


def tool_type(array: np.ndarray) -> str:
    """Its shape and type as the tools write them, such as 2x3xf32."""
    kind = {"b": "i", "u": "ui", "V": "bf", "c": "cf"}.get(array.dtype.kind, array.dtype.kind)
    return "x".join([*map(str, array.shape), f"{kind}{1 if array.dtype == bool else 8 * array.itemsize}"])
