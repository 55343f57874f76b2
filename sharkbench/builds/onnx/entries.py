"""Gets a Case's ONNX graphs through the cache."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.builds.build import Build, Model
from sharkbench.builds.onnx.export import write_onnx
from sharkbench.core.golden import Golden
from sharkbench.core.signature import Arrays, EntryPoint
from sharkbench.core.state import port_of
from sharkbench.errors import RequestError, Unavailable
from sharkbench.errors.stages import stage
from sharkbench.files.documents import write_document
from sharkbench.graphs.calls import STARTS_FILE, graph_file
from sharkbench.graphs.step_layout import DOCUMENT_FILE, ENCODER_FILE, FORMAT_VERSION, holds_steps
from sharkbench.machine import cpu
from sharkbench.machine.packages import versions
from sharkbench.processing.context import context_in_scratch
from sharkbench.store.cache import Entry

PACKAGES = ("onnxruntime", "onnx", "onnxscript")
CALIBRATION_SETS = 16


def exported_graph(
    build: Build, form: str, fusions: Mapping[str, str] | None = None, export: Callable[..., Any] | None = None
) -> Entry:
    """In fp32, or a rival's as it was saved. `export` writes the graphs, if they are not those of a forward pass."""
    model, imports = build.model, (*build.model.imports, "onnxscript")
    as_saved = build.runs_as_saved and form != "checked"
    key = {"model": model.key, "variant": [form, fusions or {}, as_saved], "exporter": versions(*PACKAGES, "onnx-ir")}
    arguments = model, form, fusions, as_saved
    return build.context.step("onnx", key, export or export_graph, *arguments, first_stage="load", imports=imports)


def converted_graph(build: Build, graph: Entry, scheme: str) -> Entry:
    """In the Case's precision."""
    imports = (*build.model.imports, "onnxscript")
    to = [build.case.precision, scheme]
    key: dict[str, Any] = {"graph": graph.digest, "model": build.model.key, "to": to, "cpu": cpu.host_features()}
    key |= {"calibration": build.model.calibration.digest} if build.model.weights.has_convolutions else {}
    arguments = (graph.folder, build.model, *to)
    return build.context.step("onnx", key, convert_graph, *arguments, first_stage="lower", imports=imports)


def export_graph(
    folder: Path, model: Model, variant: str, fusions: Mapping[str, str] | None = None, as_saved: bool = False
) -> dict[str, Any]:
    workload = model.load()
    with stage("capture"):
        signature = workload.signature
    if signature.state and variant == "checked":
        raise RequestError("This model keeps state between calls, which --capture onnx loses. Use --capture fx.")
    facts = [
        _export_entry(folder / graph_file(name), each, signature.passing_state(name), variant, fusions, as_saved)
        for name, each in workload.entries.items()
    ]
    describe_graphs(folder, workload)
    return _summed(facts)


def describe_graphs(folder: Path, workload: Any) -> None:
    write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, workload.signature.to_json())
    if starts := workload.starts:
        np.savez(folder / STARTS_FILE, **{port_of(name): each.numpy() for name, each in starts.items()})


def require_steps(build: Build) -> None:
    generation = Golden.open(build.golden).signature.generation
    if generation and generation.is_recurrent:
        raise Unavailable("Its graph keeps only keys and values, and this model has a recurrent state. Use torch.")


def export_steps(folder: Path, model: Model, form: str, *_: object) -> dict[str, Any]:
    from sharkbench.builds.onnx.step_export import export_generation

    return export_generation(folder, model.load(), form)


def _summed(facts: list[dict[str, Any]]) -> dict[str, Any]:
    """Counts and sizes add up over the graphs."""
    return {
        key: dict(sum((Counter(each[key]) for each in facts), Counter())) if isinstance(value, dict) else value
        for key, value in facts[-1].items()
    }


def _export_entry(
    path: Path, entry: Any, ports: EntryPoint, variant: str, fusions: Mapping[str, str] | None, as_saved: bool
) -> dict[str, Any]:
    inputs = [spec.name for spec in ports.inputs]
    outputs = [spec.name + ("_output" if spec.name in inputs else "") for spec in ports.outputs]

    def capture() -> Any:
        from sharkbench.frontend.indices.lookups import strict_in_onnx

        if entry.saved_graph:
            return entry.saved_graph.for_engine(entry.entry_point, as_saved)
        # IREE's graph, and no rival's, refuses each index that PyTorch refuses.
        return strict_in_onnx(entry.export()) if variant == "checked" else entry.export()

    return write_onnx(path, capture, variant, inputs, outputs, fusions=fusions)


def convert_graph(folder: Path, source: Path, model: Model, precision: str, scheme: str) -> dict[str, Any]:
    from sharkbench.builds.onnx.precision import convert

    for path in filter(Path.exists, (source / DOCUMENT_FILE, source / STARTS_FILE)):
        shutil.copyfile(path, folder / path.name)
    has_cache = holds_steps(source)
    facts = {
        path.name: convert(path, folder / path.name, precision, has_cache, scheme, _calibration(model, path.name))
        for path in sorted(source.glob("*.onnx"))
    }
    return _summed([own for name, own in facts.items() if name != ENCODER_FILE])  # An encoder runs only once.


def _calibration(model: Model, file: str) -> Iterator[Arrays]:
    """The user's rows, as our own build gets them. Then some like the inputs of the check, and none of those."""
    from sharkbench.scenarios.forward.calibration import batches_by_entry
    from sharkbench.workloads.variations import in_runs, redrawn, settings_in

    workload = model.load()
    name, entry = next(each for each in workload.entries.items() if graph_file(each[0]) == file)
    settings = settings_in(entry.example, entry.entry_point)
    judged = entry.judged(entry.drawn(0)) if entry.boundary.state else {}
    ports = {port: judged[port].numpy() for port in map(port_of, entry.boundary.state.names)}
    with context_in_scratch(model.processor_files(), model.case.task, workload.processing) as context:
        given = batches_by_entry(workload, model.calibration.items, context) if model.calibration.items else {}
    yield from (inputs | ports for inputs in given.get(name, ()))
    for seed in range(100, 100 + CALIBRATION_SETS):
        drawn = redrawn(entry.example, entry.entry_point, "light", seed) | settings
        yield (in_runs(drawn, seed) if seed % 2 else drawn) | ports
