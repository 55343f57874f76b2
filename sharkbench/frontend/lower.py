"""Takes a Workload through capture and lowering to a Program."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Protocol

from torch.export import ExportedProgram

from sharkbench.core.precision import FP32, PRECISIONS
from sharkbench.core.program import Program
from sharkbench.core.signature import Signature
from sharkbench.errors.stages import stage
from sharkbench.frontend.capture import decompose
from sharkbench.frontend.graph import Graph
from sharkbench.frontend.importer import import_graphs
from sharkbench.frontend.legalise import legalise
from sharkbench.frontend.precision import FP32_REWRITES, apply_precision
from sharkbench.frontend.rewrites import rewrite_passes


class Exportable(Protocol):
    """A Workload's entry points."""

    @property
    def signature(self) -> Signature: ...

    def export(self, entry_point: str, capture: str) -> ExportedProgram: ...


def lower(
    entries: Exportable,
    recipe: str,
    disabled_rewrites: Collection[str] = (),
    precision: str = FP32.name,
    capture: str = "fx",
    watch: Callable[[str, dict[str, Graph]], None] = lambda step, graphs: None,
) -> Program:
    """`watch` sees the graphs after capture, and after each pass that may have changed them."""
    disabled_rewrites = {*disabled_rewrites, *(() if PRECISIONS[precision].is_full else FP32_REWRITES)}
    with stage("capture"):
        signature = entries.signature
        graphs = {
            name: decompose(entries.export(name, capture), entry) for name, entry in signature.entry_points.items()
        }
    watch("capture", graphs)
    with stage("lower"):
        passes = rewrite_passes(disabled_rewrites) if recipe == "tuned" else {}
        passes |= {"precision": partial(apply_precision, precision=PRECISIONS[precision]), "legalise": legalise}
        rewrites = {}
        for name, apply in passes.items():
            counts = [apply(graph) for graph in graphs.values()]
            if count := sum(filter(None, counts)):
                rewrites[name] = count
            if count or None in counts:
                watch(name, graphs)
        mlir, weights = import_graphs(graphs)
    return Program(mlir, weights, signature, recipe, rewrites)
