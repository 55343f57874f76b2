"""Opens ONNX Runtime's sessions. Left alone, it falls back to the CPU without a word."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sharkbench.engines import cuda
from sharkbench.engines.base import Prepared
from sharkbench.errors import StageError
from sharkbench.graphs.options import CPU, disabled_optimisers, session_options
from sharkbench.machine.affinity import pinned_cores
from sharkbench.machine.gpu import Device
from sharkbench.machine.packages import ONNX_RUNTIME_GPU_FIX

CUDA = "CUDAExecutionProvider"


def open_session(
    given: Mapping[str, str], prepared: Prepared, threads: int, path: Path, optimised_copy: Path | None = None
) -> Any:
    options = session_options(given, threads, path)
    for name, value in pinning_entries().items():
        options.add_session_config_entry(name, value)
    options.optimized_model_filepath = str(optimised_copy or "")
    return _session(path, options, prepared.device, prepared.tf32, disabled_optimizers=disabled_optimisers(given))


def pinning_entries() -> dict[str, str]:
    cores = pinned_cores()[1:]  # The caller is its first thread, and it counts CPUs from 1.
    affinities = ";".join(",".join(str(cpu + 1) for cpu in sorted(core)) for core in cores)
    return {"session.intra_op_thread_affinities": affinities} if cores else {}


def cuda_obstacle(device: Device) -> str | None:
    """Tries one op, since the provider is listed even where its libraries are missing."""
    import onnxruntime
    from onnx import parser

    if CUDA not in onnxruntime.get_available_providers():
        return f"this build of ONNX Runtime has no CUDA provider. {ONNX_RUNTIME_GPU_FIX}"
    model = parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {y = Neg(x)}')
    try:
        _session(model.SerializeToString(), None, device, False)
    except Exception:
        return "its CUDA provider does not load. Install the CUDA and cuDNN that onnxruntime-gpu is built for."
    return None


def _session(model: Path | bytes, options: Any, device: Device | None, tf32: bool, **more: Any) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    if device is None:
        return onnxruntime.InferenceSession(model, options, [CPU], **more)
    cuda.show_only(device)
    onnxruntime.preload_dlls()  # It finds the libraries that pip installed for PyTorch.
    session = onnxruntime.InferenceSession(model, options, [(CUDA, {"use_tf32": str(int(tf32))}), CPU], **more)
    if session.get_providers()[0] != CUDA:
        raise StageError("run", "ONNX Runtime's CUDA provider did not load. Run sharkbench doctor.")
    session.disable_fallback()
    return session
