"""Opens ONNX Runtime's sessions. Left alone, it falls back to the CPU without a word."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sharkbench.builds.onnx.step_layout import ENCODER_FILE
from sharkbench.core.tasks import KINDS
from sharkbench.engines import cuda
from sharkbench.engines.base import Prepared
from sharkbench.errors import StageError
from sharkbench.machine.affinity import pinned_cores
from sharkbench.machine.gpu import Device
from sharkbench.machine.packages import ONNX_RUNTIME_GPU_FIX

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}
# A session would make again a fusion that was switched off.
OWN_FUSIONS = {
    "gelu": ("GeluFusionL1", "GeluFusionL2", "FastGeluFusion", "BiasGeluFusion"),
    "layer_norm": ("LayerNormFusionL1", "LayerNormFusionL2", "SkipLayerNormFusion", "EmbedLayerNormFusion"),
    "attention": ("AttentionFusion",),
    "skip_layer_norm": ("SkipLayerNormFusion",),
    "embed_layer_norm": ("EmbedLayerNormFusion",),
    "bias_gelu": ("BiasGeluFusion",),
    "bias_skip_layer_norm": ("BiasSkipLayerNormFusion",),
}


def open_session(
    given: Mapping[str, str], prepared: Prepared, threads: int, path: Path, optimised_copy: Path | None = None
) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    if cores := pinned_cores()[1:]:  # The caller is its first thread, and it counts CPUs from 1.
        affinities = ";".join(",".join(str(cpu + 1) for cpu in sorted(core)) for core in cores)
        options.add_session_config_entry("session.intra_op_thread_affinities", affinities)
    level = LEVELS[given.get("optimization", "all")]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(optimised_copy or "")
    # Otherwise the idle threads of an encoder or a tower would spin against those of the graph that follows it.
    if path.name == ENCODER_FILE or path.stem in KINDS:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    off = [name for option, names in OWN_FUSIONS.items() if given.get(option) == "off" for name in names]
    return _session(path, options, prepared.device, prepared.tf32, disabled_optimizers=off)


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
