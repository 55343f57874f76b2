"""OpenVINO, set for latency and held to fp32. Left alone, it picks bf16 on CPUs that have it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from sharkbench.core.errors import StageError
from sharkbench.core.files import read_document, write_document
from sharkbench.core.result import Result
from sharkbench.core.signature import FORWARD, Arrays, Signature
from sharkbench.core.stages import stage
from sharkbench.core.versions import installed_version
from sharkbench.engines import ort
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.measure.check import Call
from sharkbench.store.keys import versions

IMPORTER = "sharkbench.engines.openvino_import"
# By variant: from OpenVINO's own PyTorch converter, and ONNX in the standard ops that every runtime knows.
GRAPH_FILES = {"pytorch": "model.xml", "onnx": ort.GRAPH_FILE}


class OpenVinoEngine:
    packages: tuple[str, ...] = ("openvino", "onnx", "onnxscript")
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield list(GRAPH_FILES)

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        if variant == "onnx":
            graph = ort.exported_graph(build, "portable")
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
        from sharkbench.engines.openvino_import import openvino

        assert prepared.folder
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "EXECUTION_MODE_HINT": "ACCURACY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
        }
        path = prepared.folder / GRAPH_FILES[prepared.details["graph"]]
        compiled = openvino.Core().compile_model(path, "CPU", settings)
        if (precision := compiled.get_property("INFERENCE_PRECISION_HINT")) != openvino.Type.f32:
            raise StageError("run", f"OpenVINO computes in {precision}, although it was asked for fp32.")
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


def _convert(folder: Path, model: Model) -> None:
    from sharkbench.engines.openvino_import import openvino

    workload = model.load()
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
