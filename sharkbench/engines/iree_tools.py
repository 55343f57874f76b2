"""Calls an Artifact through `iree-run-module`, for a toolchain that has no Python bindings."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.manifest import Manifest
from sharkbench.core.signature import BFLOAT16, Arrays, TensorSpec
from sharkbench.core.state import RELOAD
from sharkbench.errors import StageError
from sharkbench.machine.gpu import Device
from sharkbench.runtime.device import DRIVERS, runtime_flags
from sharkbench.runtime.scalars import from_number, to_number
from sharkbench.runtime.tools import CPU_DRIVER, call_arguments, tool_type
from sharkbench.toolchains.runtime import RUN_TOOL, KeptRuntime, runtime_tool

NO_STATE = (
    "This toolchain has no Python bindings, and its tools forget a KV cache or any other state between calls. "
    "Build it with -DIREE_BUILD_PYTHON_BINDINGS=ON. A language model can use --task causal-lm."
)


def device_uri(device: Device | None) -> str:
    return f"{DRIVERS[device.target]}://{device.path}" if device else CPU_DRIVER


def run_tool(command: list[str], folder: Path, stage: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if status := done.returncode:
        ending = signal.Signals(-status).name if status < 0 else None
        message = f"{Path(command[0]).name} {f'was ended by {ending}' if ending else 'failed'}"
        raise StageError(stage, f"{message}: {done.stderr.strip()[:400]}", log=done.stderr, ending=ending)
    return done.stdout


class ToolModule:
    """Each call is a process that loads the module anew, so it serves the check and no clock."""

    def __init__(self, folder: Path, runtime: KeptRuntime, threads: int, device: Device | None) -> None:
        self._folder, self._signature = folder, Manifest.open(folder).signature
        self._tool, self._device = [str(runtime_tool(RUN_TOOL, runtime)), *runtime_flags(threads)], device_uri(device)

    def call(self, entry_point: str, inputs: Mapping[str, Any]) -> Arrays:
        if entry_point == RELOAD:
            return {}
        entry = self._signature.entry_points[entry_point]
        with tempfile.TemporaryDirectory() as scratch:
            arrays = enumerate(entry.bind(inputs).items())
            given = [self._given(Path(scratch, f"in{index}"), name, array) for index, (name, array) in arrays]
            wanted = {
                spec: Path(scratch, f"out{index}{self._suffix(spec)}") for index, spec in enumerate(entry.outputs)
            }
            command = [*self._tool, *call_arguments(entry_point, given, self._device)]
            run_tool([*command, *(f"--output=@{path}" for path in wanted.values())], self._folder, "run")
            if not all(path.exists() for path in wanted.values()):
                raise StageError("run", f"{RUN_TOOL} reported success and wrote no output.")
            return {
                spec.name: self._read(path, spec, command, index) for index, (spec, path) in enumerate(wanted.items())
            }

    def _given(self, path: Path, name: str, array: np.ndarray) -> str:
        if name in self._signature.scalars:
            return str(to_number(array))
        if array.dtype.name == BFLOAT16:
            array.tofile(path.with_suffix(".bin"))
            return f"{tool_type(array)}=@{path}.bin"
        np.save(path, array)
        return f"@{path}.npy"

    def _suffix(self, spec: TensorSpec) -> str:
        """The tool cannot write a bfloat16 tensor as an .npy file."""
        return ".bin" if spec.dtype == BFLOAT16 and spec.name not in self._signature.scalars else ".npy"

    def _read(self, path: Path, spec: TensorSpec, command: list[str], index: int) -> np.ndarray:
        if path.suffix == ".bin":
            import ml_dtypes

            return np.fromfile(path, ml_dtypes.bfloat16).reshape(self._shape_of(spec, command, index))
        array = np.load(path)
        if spec.name in self._signature.scalars:
            return from_number(array.item(), spec.dtype)
        # MLIR's integers have no sign, so only the Signature knows it.
        is_alike = array.dtype.kind in "iu" and array.itemsize == np.dtype(spec.dtype).itemsize
        return array.view(spec.dtype) if is_alike else array

    def _shape_of(self, spec: TensorSpec, command: list[str], index: int) -> tuple[int, ...]:
        """Raw bytes have none, so a dynamic one is read from what the tool prints."""
        if not spec.symbols:
            return spec.shape
        printed = run_tool([*command, "--output_max_element_count=0"], self._folder, "run")
        sizes = printed.partition(f"result[{index}]: hal.buffer_view")[2].partition("bf16")[0]
        return tuple(map(int, re.findall(r"\d+", sizes)))
