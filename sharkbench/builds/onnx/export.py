"""Writes an exported program as ONNX, in the forms that ONNX Runtime's own tools give."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.errors.stages import stage

# From opset 23, attention is one standard op. The transformer fusions start from the older, spelt-out form.
OPSETS = {"plain": 23, "fused": 20, "portable": 20, "checked": 20}
STANDARD_FUSED_OPS = ("Attention", "Gelu", "LayerNormalization", "RMSNormalization", "RotaryEmbedding")
DATA_SUFFIX = ".data"


def write_onnx(
    path: Path,
    capture: Callable[[], Any],
    variant: str,
    inputs: list[str],
    outputs: list[str],
    finish: Callable[[Any], dict[str, int]] = lambda model: {},
    fusions: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """`capture` gives an exported program, or a graph that is ONNX already. Returns which fusions fired."""
    import onnx_ir
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    from sharkbench.builds.onnx.fusions import fuse
    from sharkbench.builds.onnx.recurrent import recurrent_layer
    from sharkbench.workloads.recurrent import RECURRENT_LAYER

    with stage("capture"):
        exported = capture()
    with stage("lower"):
        export: Any = partial(
            torch.onnx.export,
            input_names=inputs,
            output_names=outputs,
            opset_version=OPSETS[variant],
            custom_translation_table={RECURRENT_LAYER: recurrent_layer},
            verbose=False,
        )
        try:
            model = exported if isinstance(exported, onnx_ir.Model) else export(exported).model
        except torch.onnx.OnnxExporterError:
            model = export(_with_contiguous_views(capture())).model
        rules = (fuse(model, fusions or {}) if variant == "fused" else {}) | finish(model)
        ClearMetadataAndDocStringPass()(model)  # It holds this machine's paths.
        save(model, path)
    fused = Counter(node.op_type for node in model.graph if node.domain or node.op_type in STANDARD_FUSED_OPS)
    rules = {name: count for name, count in rules.items() if count}
    return {"opset": model.opset_imports.get(""), "fusions": dict(fused), "fusion_rules": rules}


@contextmanager
def private_copy(path: Path, scratch: Path) -> Iterator[Path]:
    """ONNX's libraries read no weights that have several hard links, as every file in the cache has."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for file in path.parent.glob(f"{path.name}*"):
            shutil.copyfile(file, Path(folder, file.name))
        yield Path(folder, path.name)


def save(model: Any, path: Path) -> None:
    """With the weights outside, no model meets protobuf's limit of 2 GB."""
    import onnx_ir

    onnx_ir.save(model, path, external_data=path.name + DATA_SUFFIX)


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
