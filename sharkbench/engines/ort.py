"""ONNX Runtime, on the best graph that its own tools can make. None of our rewrites reach it."""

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
from sharkbench.engines.onnx_export import DATA_SUFFIX, OPSETS, write_onnx
from sharkbench.engines.onnx_generation.layout import DOCUMENT_FILE, ENCODER_FILE, FORMAT_VERSION, STEP_FILE
from sharkbench.engines.onnx_generation.ort_decoder import OrtDecoder
from sharkbench.engines.stepped import Stepped
from sharkbench.measure.check import Call
from sharkbench.measure.generation_check import Generator
from sharkbench.store.cache import Entry
from sharkbench.store.keys import versions

GRAPH_FILE = STEP_FILE
FILES = (DOCUMENT_FILE, GRAPH_FILE, GRAPH_FILE + DATA_SUFFIX, ENCODER_FILE, ENCODER_FILE + DATA_SUFFIX)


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
        assert prepared.folder
        session = _session(threads, prepared.folder / GRAPH_FILE)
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

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        assert prepared.folder
        return Stepped(OrtDecoder(prepared.folder, partial(_session, threads)))


def exported_graph(build: Build, variant: str) -> Entry:
    assert build.model
    key = {"model": build.model.key, "variant": variant, "exporter": versions(*OrtEngine.packages, "onnx-ir")}
    imports = (*build.model.imports, "onnxscript")
    return build.step("onnx", key, _export, build.model, variant, first_stage="load", imports=imports)


def _export(folder: Path, model: Model, variant: str) -> dict[str, Any]:
    if model.generates:
        from sharkbench.engines.onnx_generation.export import export_generation

        return export_generation(folder, model.load_generative(), variant)
    workload = model.load_forward()
    entry = workload.entries[FORWARD]
    inputs = entry.boundary.input_names
    with stage("capture"):
        outputs = [spec.name + ("_output" if spec.name in inputs else "") for spec in entry.entry_point.outputs]
    facts = write_onnx(folder / GRAPH_FILE, entry.export, variant, inputs, outputs)
    write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, workload.signature.to_json())
    return facts


def _session(threads: int, path: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # Otherwise an encoder's idle threads would spin against those of the step that follows it.
    if path.name == ENCODER_FILE:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
