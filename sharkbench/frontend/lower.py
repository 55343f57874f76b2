"""Takes a Workload through capture and lowering to a Program."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from sharkbench.core.program import Program
from sharkbench.core.stages import stage
from sharkbench.frontend.capture import decompose
from sharkbench.frontend.entry_points import EntryPoints
from sharkbench.frontend.importer import import_graphs
from sharkbench.frontend.legalise import legalise
from sharkbench.frontend.precision import FP32_REWRITES, apply_precision
from sharkbench.frontend.rewrites import apply_rewrites
from sharkbench.models.generation.workload import Generative
from sharkbench.models.workload import Workload


def lower(
    workload: Workload | Generative,
    recipe: str,
    disabled_rewrites: Collection[str] = (),
    precision: str = "fp32",
    capture: str = "fx",
) -> Program:
    disabled_rewrites = {*disabled_rewrites, *(() if precision == "fp32" else FP32_REWRITES)}
    with stage("capture"):
        entries = EntryPoints(workload) if isinstance(workload, Generative) else workload
        signature = entries.signature
        export = partial(entries.export, capture=capture) if isinstance(entries, Workload) else entries.export
        graphs = {name: decompose(export(name)) for name in signature.entry_points}
    with stage("lower"):
        rewrites: Counter[str] = Counter()
        for graph in graphs.values():
            if recipe == "tuned":
                rewrites.update(apply_rewrites(graph, disabled_rewrites))
            apply_precision(graph, precision)
            legalise(graph)
        mlir, weights = import_graphs(graphs)
    return Program(mlir, weights, signature, recipe, dict(+rewrites))
