"""Writes an exported program as ONNX, in the forms that ONNX Runtime's own tools give."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.stages import stage

# From opset 23, attention is one standard op. The transformer fusions start from the older, spelt-out form.
OPSETS = {"plain": 23, "fused": 20, "portable": 20}
STANDARD_FUSED_OPS = ("Attention", "Gelu", "LayerNormalization", "RMSNormalization", "RotaryEmbedding")
DATA_SUFFIX = ".data"


def write_onnx(
    path: Path,
    capture: Callable[[], Any],
    variant: str,
    inputs: list[str],
    outputs: list[str],
    finish: Callable[[Any], dict[str, int]] = lambda model: {},
) -> dict[str, Any]:
    """Returns which fusions fired."""
    import onnx_ir
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    with stage("capture"):
        exported = capture()
    with stage("lower"):
        export = partial(
            torch.onnx.export, input_names=inputs, output_names=outputs, opset_version=OPSETS[variant], verbose=False
        )
        try:
            program = export(exported)
        except torch.onnx.OnnxExporterError:
            program = export(_with_contiguous_views(capture()))
        assert program
        rules = (_fuse(program.model) if variant == "fused" else {}) | finish(program.model)
        ClearMetadataAndDocStringPass()(program.model)  # It holds this machine's paths.
        # With the weights outside, no model meets protobuf's limit of 2 GB.
        onnx_ir.save(program.model, path, external_data=path.name + DATA_SUFFIX)
    fused = Counter(node.op_type for node in program.model.graph if node.domain or node.op_type in STANDARD_FUSED_OPS)
    return {"fusions": dict(fused), "fusion_rules": {name: count for name, count in rules.items() if count}}


def _with_contiguous_views(exported: Any) -> Any:
    """The exporter changes attention's strides, then refuses a view of it. These copies vanish in ONNX."""
    import torch

    aten, graph = torch.ops.aten, exported.graph
    for node in [node for node in graph.nodes if node.target in (aten.view.default, aten.reshape.default)]:
        with graph.inserting_before(node):
            copy = graph.call_function(aten.clone.default, node.args[:1], {"memory_format": torch.contiguous_format})
        copy.meta = dict(node.args[0].meta)
        node.update_arg(0, copy)
    exported.graph_module.recompile()
    return exported


def _fuse(model: Any) -> dict[str, int]:
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    _, counts = optimize_for_ort(model)
    # The attention fusion swallows the reshape after it, also one that made the matrix that a Gemm needs.
    for node in list(model.graph):
        source = node.inputs[0].producer() if node.op_type == "Gemm" else None
        if source is not None and source.op_type.endswith("Attention"):
            flatten = onnx_ir.node("Flatten", [node.inputs[0]], {"axis": -1})
            model.graph.insert_before(node, flatten)
            node.replace_input_with(0, flatten.outputs[0])
            source.outputs[0].shape = None
    return counts
