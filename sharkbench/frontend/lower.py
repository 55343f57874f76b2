"""Takes a Workload through capture and lowering to a Program."""

from collections import Counter
from collections.abc import Collection

from sharkbench.core.program import Program
from sharkbench.core.stages import stage
from sharkbench.frontend.capture import decompose
from sharkbench.frontend.importer import import_graphs
from sharkbench.frontend.legalise import legalise
from sharkbench.frontend.rewrites import apply_rewrites
from sharkbench.models.workload import Workload


def lower(workload: Workload, recipe: str, disabled_rewrites: Collection[str] = ()) -> Program:
    with stage("capture"):
        graphs = {name: decompose(entry.export()) for name, entry in workload.entries.items()}
    with stage("lower"):
        rewrites: Counter[str] = Counter()
        for graph in graphs.values():
            if recipe == "tuned":
                rewrites.update(apply_rewrites(graph, disabled_rewrites))
            legalise(graph)
        mlir, weights = import_graphs(graphs)
    return Program(mlir, weights, workload.signature, recipe, dict(+rewrites))
