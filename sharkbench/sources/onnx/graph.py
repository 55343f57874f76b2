"""An ONNX model, and the Entry that is made of it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sharkbench.core.precision import FP32
from sharkbench.core.signature import EntryPoint
from sharkbench.errors import RequestError, SharkbenchError, summarise
from sharkbench.sources.onnx import ports
from sharkbench.sources.onnx.precision import DOUBLE, in_fp32, other_float, own_precision, rounds_to_integers
from sharkbench.sources.onnx.random_ops import seed_random_ops
from sharkbench.sources.onnx.reference import Reference
from sharkbench.translation.module import Translation
from sharkbench.workloads.boundary import Boundary, Placeholder
from sharkbench.workloads.workload import Entry, SavedGraph, Workload


class OnnxGraph(SavedGraph):
    def __init__(self, model: Any, name: str) -> None:
        self.model, self.notes = model, ports.keep_tensors(model, name)
        if seed_random_ops(model):
            self.notes.append("Its random ops draw from a seed, so each call of each engine draws the same numbers.")
        if tied := ports.tied_axes(model.graph):
            self.notes.append(f"These axes depend on each other, so they stay fixed: {', '.join(sorted(tied))}.")
        self.precision, self.rounds_to_integers = own_precision(model), rounds_to_integers(model)
        self.inputs = list(model.graph.inputs)

    def for_engine(self, entry_point: EntryPoint, as_saved: bool) -> Any:
        return ports.conform(self.model.clone() if as_saved else in_fp32(self.model), entry_point, not as_saved)

    def translation(self, precision: str = FP32.name) -> Translation:
        """A graph may need its float64, so it keeps that unless a lower precision is asked for."""
        keeps = other_float(self.model) == DOUBLE and precision == FP32.name
        return Translation(self.model.clone() if keeps else in_fp32(self.model))

    def judged_by(self, reference: Any, entry: Entry) -> None:
        """`entry` has the translation."""
        entry.reference, entry.saved_graph = by_name(reference, entry.boundary.input_names), self
        entry.axis_names, entry.runs_in = ports.axis_names(self.model.graph), reference.name

    def with_reference(self, workload: Workload, scratch: Path) -> Workload:
        (entry,) = workload.entries.values()
        self.judged_by(reference := Reference(self.model, scratch), entry)
        how = ", with its optimisations off." if "Runtime" in reference.name else ", since ONNX Runtime cannot run it."
        workload.reference = reference.release
        workload.notes += [f"The reference is {reference.name}{how}", *self.notes]
        if other_float(self.model) == DOUBLE:
            workload.notes.append("Its floats go in and out as fp32. Between, only tuned and the rivals keep float64.")
        if reference.is_converted:
            users = "the reference" + " and iree" * (other_float(self.model) != DOUBLE)
            workload.notes.append(f"The graph was converted to fp32 for {users}.")
        if self.rounds_to_integers:
            workload.notes.append(
                "It quantises its activations, so its bound allows for near ties that fall the other way."
            )
        return workload


def by_name(module: Any, inputs: Iterable[str]) -> Boundary:
    """A translation and its reference both take each input as a keyword."""
    return Boundary(module, ((), {name: Placeholder(name) for name in inputs}))


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (SharkbenchError, MemoryError):
        raise
    except Exception as error:
        raise RequestError(
            f"{name} cannot be loaded. Check that it is whole, valid ONNX, and not a Git LFS pointer.\n"
            f"{summarise(error, 3)}"
        ) from error
