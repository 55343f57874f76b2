"""Takes a Workload through capture and lowering to a Program."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from torch import Tensor
from torch.export import ExportedProgram

from sharkbench.core.precision import FP32, PRECISIONS
from sharkbench.core.program import Program
from sharkbench.core.signature import EntryPoint, Signature, TensorSpec
from sharkbench.errors.stages import stage
from sharkbench.frontend.capture import decompose
from sharkbench.frontend.graph import Graph, identity_of, shape_of
from sharkbench.frontend.importer import import_graphs, parameters_of
from sharkbench.frontend.precision import apply_precision, unfit_rewrites
from sharkbench.frontend.precision.int8 import layers_by_name
from sharkbench.frontend.precision.kv_cache import cache_types
from sharkbench.frontend.rewrites import rewrite_passes
from sharkbench.frontend.scratch import split_scratch
from sharkbench.frontend.symbols import depends_on_values
from sharkbench.frontend.updates import place_updates
from sharkbench.frontend.workarounds import legalise
from sharkbench.quantisation.blocks import BlockMatrix
from sharkbench.workloads.calibration import Layer


class Exportable(Protocol):
    """A Workload's entry points."""

    @property
    def signature(self) -> Signature: ...

    @property
    def starts(self) -> Mapping[str, Tensor]:
        """Of the state that each graph takes after its inputs, and gives after its outputs."""

    def export(self, entry_point: str, capture: str) -> ExportedProgram: ...


def lower(
    entries: Exportable,
    recipe: str,
    disabled_rewrites: Collection[str] = (),
    precision: str = FP32.name,
    capture: str = "fx",
    watch: Callable[[str, dict[str, Graph]], None] = lambda step, graphs: None,
    calibration: Mapping[int, Layer] | None = None,
    quantised: Collection[tuple[Tensor, BlockMatrix]] = (),
) -> Program:
    """`watch` sees the graphs after capture, and after each pass that may have changed them.

    `quantised` has the weights that were rounded beforehand, each with the matrix that it now stands for.
    """
    disabled_rewrites = {*disabled_rewrites, *unfit_rewrites(PRECISIONS[precision])}
    with stage("capture"):
        signature = entries.signature
        graphs = {
            name: decompose(
                entries.export(name, capture), entry, entries.starts, recipe == "bare", bool(signature.training)
            )
            for name, entry in signature.entry_points.items()
        }
    signature = replace(
        signature, entry_points={name: _sized(each, graphs[name]) for name, each in signature.entry_points.items()}
    )
    watch("capture", graphs)
    layers = layers_by_name(graphs.values(), calibration or {})
    with stage("lower"):
        passes = rewrite_passes(disabled_rewrites) if recipe == "tuned" else {}
        matrices = {identity_of(weight): matrix for weight, matrix in quantised}
        passes["precision"] = partial(
            apply_precision, precision=PRECISIONS[precision], layers=layers, matrices=matrices
        )
        passes |= {"place_updates": place_updates} if signature.training else {}
        passes |= {"split_scratch": split_scratch, "legalise": _spell_out_sizes if recipe == "bare" else legalise}
        rewrites = {}
        for name, apply in passes.items():
            counts = [apply(graph) for graph in graphs.values()]
            if count := sum(filter(None, counts)):
                rewrites[name] = count
            if count or None in counts:
                watch(name, graphs)
        mlir, weights = import_graphs(graphs)
    for graph in graphs.values():
        signature = replace(signature, state_types=signature.state_types | cache_types(graph))
    return Program(mlir, weights, signature, recipe, rewrites, parameters_of(graphs))


def _spell_out_sizes(graph: Graph) -> None:
    graph.symbols.spell_out()


def _sized(entry: EntryPoint, graph: Graph) -> EntryPoint:
    """Only the graph can tell which sizes depend on values."""
    values: Any = graph.fx.output_node().args[0]
    axes = ([axis for axis, size in enumerate(shape_of(each)) if depends_on_values(size)] for each in values)
    return replace(entry, outputs=tuple(map(TensorSpec.with_derived, entry.outputs, axes)))
