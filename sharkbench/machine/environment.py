"""The machine and the software that a run's numbers come from."""

import os
import platform
from datetime import UTC, datetime
from typing import Any

import psutil

from sharkbench.machine import cpu
from sharkbench.machine.packages import versions
from sharkbench.machine.resources import default_threads

PACKAGES = (
    "sharkbench", "iree-base-compiler", "iree-base-runtime", "torch", "transformers", "onnxruntime", "onnx",
    "onnxscript", "openvino", "tensorflow", "torch-tensorrt", "numpy",
)  # fmt: skip


def environment() -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "system": platform.platform(),
        "python": platform.python_version(),
        "cpu": cpu.cpu_name(),
        "architecture": cpu.architecture(),
        "cpu_features": cpu.host_features(),
        "logical_cpus": os.cpu_count(),
        "usable_cores": default_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "versions": versions(*PACKAGES),
    }
