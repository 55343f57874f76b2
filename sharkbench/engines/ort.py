"""ONNX Runtime, on the best graph that its own tools can make. None of our rewrites reach it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.files import read_document, write_document
from sharkbench.core.result import Result
from sharkbench.core.signature import FORWARD, Arrays, Signature
from sharkbench.core.stages import stage
from sharkbench.core.versions import installed_version
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.measure.check import Call
from sharkbench.store.cache import Entry
from sharkbench.store.keys import versions

FORMAT_VERSION = 1
GRAPH_FILE, DATA_FILE, DOCUMENT_FILE = "model.onnx", "model.onnx.data", "graph.json"
# From opset 23, attention is one standard op. The transformer fusions start from the older, spelt-out form.
OPSETS = {"plain": 23, "fused": 20, "portable": 20}
STANDARD_FUSED_OPS = ("Attention", "Gelu", "LayerNormalization", "RMSNormalization", "RotaryEmbedding")


class OrtEngine:
    packages: tuple[str, ...] = ("onnxruntime", "onnx", "onnxscript")
    needs_model = True
    writes_files = True

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield from (["plain", "fused"], ["portable"])

    def prepare(self, build: Build, variant: str) -> Prepared:
        graph = exported_graph(build, variant)
        return Prepared(
            {"name": "onnxruntime", "version": str(installed_version("onnxruntime"))},
            imports=("onnxruntime",),
            folder=graph.folder,
            size=graph.size(),
            entries=(graph,),
            details={"graph": variant, "opset": OPSETS[variant], **graph.facts},
        )

    def load(self, prepared: Prepared, threads: int) -> Call:
        import onnxruntime

        assert prepared.folder
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        session = onnxruntime.InferenceSession(prepared.folder / GRAPH_FILE, options, ["CPUExecutionProvider"])
        signature = read_document(prepared.folder / DOCUMENT_FILE, FORMAT_VERSION, Signature.from_json)
        output_names = [spec.name for spec in signature.entry_points[FORWARD].outputs]
        input_names = [each.name for each in session.get_inputs()]

        def call(entry_point: str, inputs: Arrays) -> Arrays:
            return dict(
                zip(
                    output_names,
                    session.run(None, {name: inputs[name] for name in input_names}),
                    strict=False,
                )
            )

        return call


def exported_graph(build: Build, variant: str) -> Entry:
    assert build.model
    key = {"model": build.model.key, "variant": variant, "exporter": versions(*OrtEngine.packages, "onnx-ir")}
    imports = (*build.model.imports, "onnxscript")
    return build.step("onnx", key, _export, build.model, variant, first_stage="load", imports=imports)


def _export(folder: Path, model: Model, variant: str) -> dict[str, Any]:
    import onnx_ir
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    workload = model.load()
    entry = workload.entries[FORWARD]
    with stage("capture"):
        exported = entry.export()
    with stage("lower"):
        inputs = entry.boundary.input_names
        outputs = [spec.name + ("_output" if spec.name in inputs else "") for spec in entry.entry_point.outputs]
        export = partial(
            torch.onnx.export, input_names=inputs, output_names=outputs, opset_version=OPSETS[variant], verbose=False
        )
        try:
            program = export(exported)
        except torch.onnx.OnnxExporterError:
            program = export(_with_contiguous_views(entry.export()))
        assert program
        rules = _fuse(program.model) if variant == "fused" else {}
        ClearMetadataAndDocStringPass()(program.model)  # It holds this machine's paths.
        # With the weights outside, no model meets protobuf's limit of 2 GB.
        onnx_ir.save(program.model, folder / GRAPH_FILE, external_data=DATA_FILE)
    write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, workload.signature.to_json())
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
