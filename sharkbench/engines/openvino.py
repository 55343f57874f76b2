"""OpenVINO, set for latency and held to the precision. Left alone, it picks bf16 on CPUs that have it."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.errors import StageError
from sharkbench.core.files import write_document
from sharkbench.core.result import Result
from sharkbench.core.signature import BATCH, FORWARD, LENGTH, Arrays
from sharkbench.core.stages import stage
from sharkbench.core.versions import installed_version
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.engines.onnx_generation.layout import DOCUMENT_FILE, FORMAT_VERSION
from sharkbench.engines.onnx_graphs.entries import GRAPH_FILE, exported_graph, signature_in
from sharkbench.engines.stepped import Stepped
from sharkbench.measure.check import Call
from sharkbench.measure.generation_check import Generator
from sharkbench.store.keys import versions

IMPORTER = "sharkbench.engines.openvino_import"
# By variant: from OpenVINO's own PyTorch converter, and ONNX in the standard ops that every runtime knows.
GRAPH_FILES = {"pytorch": "model.xml", "onnx": GRAPH_FILE}
# The graph that ONNX Runtime calls plain.
GENERATION_GRAPH = "onnx, opset 23"


class OpenVinoEngine:
    packages: tuple[str, ...] = ("openvino", "onnx", "onnxscript")
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        if build.case.new_tokens:
            yield from ([GENERATION_GRAPH], ["onnx"])
        else:
            yield ["onnx"] if build.model and getattr(build.model.source, "kind", None) == "onnx" else list(GRAPH_FILES)

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        if variant != "pytorch":
            graph = exported_graph(build, "plain" if variant == GENERATION_GRAPH else "portable")
        else:
            key = {"model": build.model.key, "converter": versions("openvino")}
            graph = build.step("openvino", key, _convert, build.model, first_stage="load", imports=build.model.imports)
        return Prepared(
            {"name": "openvino", "version": str(installed_version("openvino"))},
            imports=(IMPORTER,),
            folder=graph.folder,
            size=graph.size(),
            entries=(graph,),
            details={"graph": variant},
            notes=() if build.case.backend == "cpu" else ("Runs on the CPU, whatever the target is.",),
            precision=build.case.precision,
        )

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.folder
        compiled = _compiled(threads, prepared.precision, prepared.folder / GRAPH_FILES[prepared.details["graph"]])
        request = compiled.create_infer_request()
        entry = signature_in(prepared.folder).entry_points[FORWARD]
        ports = {spec.name: port for spec in entry.inputs for port in compiled.inputs if spec.name in port.get_names()}

        def call(entry_point: str, inputs: Arrays) -> Arrays:
            # Outputs are not copied: they last until the next call, which is all that the check and the clock need.
            given = {port: inputs[name] for name, port in ports.items()}
            outputs = request.infer(given, share_inputs=True, share_outputs=True)
            return {spec.name: outputs[index] for index, spec in enumerate(entry.outputs)}

        return call

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        from sharkbench.engines.onnx_generation.openvino_decoder import OpenVinoDecoder

        assert prepared.folder
        return Stepped(OpenVinoDecoder(prepared.folder, partial(_compiled, threads, prepared.precision)))


def _compiled(threads: int, precision: str, model: Any) -> Any:
    from sharkbench.engines.openvino_import import openvino

    type_ = precision.replace("fp", "f")
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "EXECUTION_MODE_HINT": "ACCURACY" if precision == "fp32" else "PERFORMANCE",
        "INFERENCE_PRECISION_HINT": type_,
        "KV_CACHE_PRECISION": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    if (used := compiled.get_property("INFERENCE_PRECISION_HINT")) != getattr(openvino.Type, type_):
        raise StageError("run", f"OpenVINO computes in {used}, although it was asked for {precision}.")
    return compiled


def _convert(folder: Path, model: Model) -> None:
    from sharkbench.engines.openvino_import import openvino

    workload = model.load_forward()
    entry = workload.entries[FORWARD]
    with stage("capture"):
        exported = entry.export()
    with stage("lower"):
        converted = openvino.convert_model(exported)
        for port, name in zip(converted.inputs, entry.boundary.input_names, strict=True):
            port.get_tensor().set_names({name})
        converted.reshape(
            {spec.name: list(spec.shape_at({BATCH: -1, LENGTH: -1})) for spec in entry.entry_point.inputs}
        )
        openvino.save_model(converted, folder / GRAPH_FILES["pytorch"], compress_to_fp16=False)
    write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, workload.signature.to_json())
