"""ONNX Runtime's session options, from the engine's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sharkbench.core.tasks import KINDS
from sharkbench.graphs.step_layout import ENCODER_FILE

CPU = "CPUExecutionProvider"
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


def session_options(given: Mapping[str, str], threads: int, graph: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    level = LEVELS[given.get("optimization", "all")]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    # Otherwise the idle threads of an encoder or a tower would spin against those of the graph that follows it.
    if graph.name == ENCODER_FILE or graph.stem in KINDS:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def disabled_optimisers(given: Mapping[str, str]) -> list[str]:
    return [name for option, names in OWN_FUSIONS.items() if given.get(option) == "off" for name in names]
