"""Makes a Workload of an ONNX file and the user's inputs, in a worker."""

from pathlib import Path

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.files import hash_file, hash_value
from sharkbench.inputs.npz import HOW_TO_SAVE, given_inputs, require_known
from sharkbench.sources.base import Inspection
from sharkbench.sources.modules.shapes import fill_shapes, make_dynamic
from sharkbench.sources.onnx import ports
from sharkbench.sources.onnx.graph import OnnxGraph, by_name, loading
from sharkbench.sources.onnx.precision import OTHER_FLOATS
from sharkbench.sources.onnx.reading import read
from sharkbench.workloads.workload import Entry, Workload


def inspect_file(path: Path, case: Case, scratch: Path) -> Inspection:
    workload, files = _build(path, case, scratch)
    entry = workload.entries[FORWARD]
    case = fill_shapes(entry, case)
    footprint = make_dynamic(entry, case, is_inspected=True)
    _ = entry.entry_point  # It refuses inputs that the graph cannot take.
    return Inspection(case, [__name__], hash_value(list(map(hash_file, files))), footprint)


def load_file(path: Path, case: Case, scratch: Path) -> Workload:
    workload, _ = _build(path, case, scratch)
    make_dynamic(entry := workload.entries[FORWARD], case)
    varying = {name: entry.dynamism.symbols.get(name, ()) for name in entry.example} if entry.dynamism else {}
    named = (
        zip(names, [*varying.get(name, ()), *[None] * len(names)], strict=False)
        for name, names in entry.axis_names.items()
    )
    fixed = sorted({own for axes in named for own, symbol in axes if own and own.isidentifier() and not symbol})
    if case.dynamic and fixed:
        workload.notes.append(f"These axes stay fixed: {', '.join(fixed)}. Open one with --axis {fixed[0]}=LOW:HIGH.")
    return workload


def _build(path: Path, case: Case, scratch: Path) -> tuple[Workload, list[Path]]:
    with loading(path.name):
        model, files = read(path)
        graph = OnnxGraph(model, path.name)
        names = [value.name for value in graph.inputs]
        entry = Entry(by_name(graph.translation(case.precision), names), {})
        workload = graph.with_reference(Workload({FORWARD: entry}), scratch)
    expected, given = "; ".join(map(ports.described, graph.inputs)), given_inputs(case)
    require_known(given, names)
    if len(given) < len(names) or not given:
        raise RequestError(f"{case.model} needs --inputs FILE.npz with {expected}. {HOW_TO_SAVE}")
    for value in graph.inputs:
        dtype = "float32" if value.dtype in OTHER_FLOATS else str(value.dtype.numpy())
        if (limits := ports.id_range(value)) and given[value.name].min() < 0:  # ONNX counts those from the end.
            limits = (-limits[1] - 1, limits[1])
        entry.known[value.name] = spec = TensorSpec(value.name, dtype, given[value.name].shape, limits)
        entry.example[value.name] = spec.conform(given[value.name])
    entry.advice = f"It takes {expected}."
    return workload, files
