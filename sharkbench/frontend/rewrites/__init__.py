"""The `tuned` recipe's rewrites. Each matches a pattern of ops, and returns how often it applied."""

from collections.abc import Callable

from sharkbench.frontend.graph import Graph
from sharkbench.frontend.rewrites.batch_norm import fold_batch_norm
from sharkbench.frontend.rewrites.conv import conv_as_matmul
from sharkbench.frontend.rewrites.copies import drop_copies
from sharkbench.frontend.rewrites.epilogue import fuse_epilogue
from sharkbench.frontend.rewrites.layout import sink_permutes
from sharkbench.frontend.rewrites.linear import pack_linear

# In order: each prepares the patterns of those after it.
REWRITES: tuple[Callable[[Graph], int], ...] = (
    drop_copies,
    pack_linear,
    fold_batch_norm,
    conv_as_matmul,
    sink_permutes,
    fuse_epilogue,
)


def apply_rewrites(graph: Graph) -> dict[str, int]:
    counts = {}
    for rewrite in REWRITES:
        counts[rewrite.__name__] = rewrite(graph)
        graph.tidy()
    return counts
