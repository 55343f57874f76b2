"""Calls an Artifact through `iree-run-module`, for a toolchain that has no Python bindings."""

import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.manifest import Manifest
from sharkbench.core.signature import Arrays
from sharkbench.errors import StageError
from sharkbench.machine.gpu import Device
from sharkbench.runtime.device import DRIVERS, runtime_flags
from sharkbench.runtime.tools import CPU_DRIVER, call_arguments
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
        entry = self._signature.entry_points[entry_point]
        with tempfile.TemporaryDirectory() as scratch:
            given = {Path(scratch, f"in{index}.npy"): array for index, array in enumerate(entry.bind(inputs).values())}
            wanted = {spec.name: Path(scratch, f"out{index}.npy") for index, spec in enumerate(entry.outputs)}
            for path, array in given.items():
                np.save(path, array)
            arguments = call_arguments(entry_point, [f"@{path}" for path in given], self._device)
            run_tool([*self._tool, *arguments, *(f"--output=@{path}" for path in wanted.values())], self._folder, "run")
            if not all(path.exists() for path in wanted.values()):
                raise StageError("run", f"{RUN_TOOL} reported success and wrote no output.")
            # MLIR's integers have no sign, so only the Signature knows it.
            return {spec.name: _as(np.load(wanted[spec.name]), spec.dtype) for spec in entry.outputs}


def _as(array: np.ndarray, dtype: str) -> np.ndarray:
    return array.view(dtype) if array.dtype.kind in "iu" and array.itemsize == np.dtype(dtype).itemsize else array
