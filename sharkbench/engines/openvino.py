"""OpenVINO, set for latency and held to fp32. Left alone, it picks bf16 on CPUs that have it."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.errors import StageError
from sharkbench.core.files import read_document, write_document
from sharkbench.core.result import Result
from sharkbench.core.signature import FORWARD, Arrays, Signature
from sharkbench.core.stages import stage
from sharkbench.core.versions import installed_version
from sharkbench.engines import ort
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.engines.stepped import Stepped
from sharkbench.measure.check import Call
from sharkbench.measure.generation_check import Generator
from sharkbench.store.keys import versions

IMPORTER = "sharkbench.engines.openvino_import"
# By variant: from OpenVINO's own PyTorch converter, and ONNX in the standard ops that every runtime knows.
GRAPH_FILES = {"pytorch": "model.xml", "onnx": ort.GRAPH_FILE}
# The graph that ONNX Runtime calls plain.
GENERATION_GRAPH = "onnx, opset 23"


class OpenVinoEngine:
    packages: tuple[str, ...] = ("openvino", "onnx", "onnxscript")
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield from ([GENERATION_GRAPH], ["onnx"]) if build.case.new_tokens else [list(GRAPH_FILES)]

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        if variant != "pytorch":
            graph = ort.exported_graph(build, "plain" if variant == GENERATION_GRAPH else "portable")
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
        )

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.folder
        compiled = _compiled(threads, prepared.folder / GRAPH_FILES[prepared.details["graph"]])
        request = compiled.create_infer_request()
        signature = read_document(prepared.folder / ort.DOCUMENT_FILE, ort.FORMAT_VERSION, Signature.from_json)
        entry = signature.entry_points[FORWARD]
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
        return Stepped(OpenVinoDecoder(prepared.folder, partial(_compiled, threads)))


def _compiled(threads: int, model: Any) -> Any:
    from sharkbench.engines.openvino_import import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    if (precision := compiled.get_property("INFERENCE_PRECISION_HINT")) != openvino.Type.f32:
        raise StageError("run", f"OpenVINO computes in {precision}, although it was asked for fp32.")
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
        converted.reshape({spec.name: list(spec.shape) for spec in entry.entry_point.inputs})
        openvino.save_model(converted, folder / GRAPH_FILES["pytorch"], compress_to_fp16=False)
    write_document(folder / ort.DOCUMENT_FILE, ort.FORMAT_VERSION, workload.signature.to_json())
