"""OpenVINO, set for latency and held to the precision. Left alone, it picks bf16 on CPUs that have it."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.result import Result
from sharkbench.core.signature import BATCH, LENGTH, Arrays, Call, EntryPoint
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.engines.onnx_generation.layout import DOCUMENT_FILE, FORMAT_VERSION
from sharkbench.engines.onnx_graphs.entries import exported_graph, graph_file, signature_in
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.files import write_document
from sharkbench.machine.affinity import pinned_cores
from sharkbench.machine.packages import installed_version, versions
from sharkbench.scenarios.generation.generator import Generator, Stepped

IMPORTER = "sharkbench.engines.openvino_import"
# By variant: from OpenVINO's own PyTorch converter, and ONNX in the standard ops that every runtime knows.
SUFFIXES = {"pytorch": ".xml", "onnx": ".onnx"}
# The graph that ONNX Runtime calls plain.
GENERATION_GRAPH = "onnx, opset 23"
# It does some integer arithmetic with float instructions, to which a small integer is a denormal. T5's positions are.
WITH_DENORMALS = ", with denormals"


class OpenVinoEngine:
    packages: tuple[str, ...] = ("openvino", "onnx", "onnxscript")
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        if build.case.new_tokens:
            tiers = [[GENERATION_GRAPH], ["onnx"]]
        else:
            tiers = [["onnx"] if build.model and getattr(build.model.source, "kind", None) == "onnx" else [*SUFFIXES]]
        for tier in tiers:
            yield tier
            yield [name + WITH_DENORMALS for name in tier if name in tried and tried[name].status == "wrong"]

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        if (name := variant.removesuffix(WITH_DENORMALS)) != "pytorch":
            graph = exported_graph(build, "plain" if name == GENERATION_GRAPH else "portable")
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
        suffix = SUFFIXES[prepared.details["graph"].removesuffix(WITH_DENORMALS)]
        calls = {
            name: self._caller(_compiled(threads, prepared, _graph(prepared.folder, name, suffix)), entry)
            for name, entry in signature_in(prepared.folder).entry_points.items()
        }
        return lambda entry_point, inputs: calls[entry_point](inputs)

    def _caller(self, compiled: Any, entry: EntryPoint) -> Callable[[Arrays], Arrays]:
        request = compiled.create_infer_request()
        ports = {spec.name: port for spec in entry.inputs for port in compiled.inputs if spec.name in port.get_names()}

        def call(inputs: Arrays) -> Arrays:
            # Outputs are not copied: they last until the next call, which is all that the check and the clock need.
            given = {port: inputs[name] for name, port in ports.items()}
            outputs = request.infer(given, share_inputs=True, share_outputs=True)
            return {spec.name: outputs[index] for index, spec in enumerate(entry.outputs)}

        return call

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        from sharkbench.engines.onnx_generation.openvino_decoder import OpenVinoDecoder

        assert prepared.folder
        return Stepped(OpenVinoDecoder(prepared.folder, partial(_compiled, threads, prepared)))


def _compiled(threads: int, prepared: Prepared, model: Any) -> Any:
    from sharkbench.engines.openvino_import import openvino

    precision = prepared.precision
    type_ = precision.replace("fp", "f")
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "EXECUTION_MODE_HINT": "ACCURACY" if precision == "fp32" else "PERFORMANCE",
        "INFERENCE_PRECISION_HINT": type_,
        "KV_CACHE_PRECISION": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": bool(pinned_cores()),
        "CPU_DENORMALS_OPTIMIZATION": not prepared.details["graph"].endswith(WITH_DENORMALS),
    }
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    if (used := compiled.get_property("INFERENCE_PRECISION_HINT")) != getattr(openvino.Type, type_):
        raise StageError("run", f"OpenVINO computes in {used}, although it was asked for {precision}.")
    return compiled


def _convert(folder: Path, model: Model) -> None:
    workload = model.load_forward()
    for name, entry in workload.entries.items():
        _convert_entry(_graph(folder, name, SUFFIXES["pytorch"]), entry)
    write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, workload.signature.to_json())


def _graph(folder: Path, entry_point: str, suffix: str) -> Path:
    return (folder / graph_file(entry_point)).with_suffix(suffix)


def _convert_entry(path: Path, entry: Any) -> None:
    from sharkbench.engines.openvino_import import openvino

    with stage("capture"):
        exported = entry.export()
    with stage("lower"):
        converted = openvino.convert_model(exported)
        for port, name in zip(converted.inputs, entry.boundary.input_names, strict=True):
            port.get_tensor().set_names({name})
        converted.reshape(
            {spec.name: list(spec.shape_at({BATCH: -1, LENGTH: -1})) for spec in entry.entry_point.inputs}
        )
        openvino.save_model(converted, path, compress_to_fp16=False)
