"""Takes an fp32 graph to a lower precision, after the rewrites, so that what they fold is rounded once."""

from collections.abc import Mapping

from sharkbench.core.precision import Precision
from sharkbench.frontend.graph import Graph
from sharkbench.frontend.precision.blocks import Matrices, to_blocks
from sharkbench.frontend.precision.half import to_half
from sharkbench.frontend.precision.int8 import to_int8
from sharkbench.frontend.precision.kv_cache import narrow_caches
from sharkbench.workloads.calibration import Layer
from sharkbench.workloads.precision import HALF_TYPES

# The first makes rounding errors several times as large, and the second would choose another type.
FP32_REWRITES = ("conv_as_winograd", "narrow_weights")
# These would move weights off the grid that they were rounded to beforehand.
FOLDING_REWRITES = ("fold_batch_norm", "fold_scale")


def unfit_rewrites(precision: Precision) -> tuple[str, ...]:
    return FP32_REWRITES * (not precision.is_full) + FOLDING_REWRITES * precision.changes_model


def apply_precision(
    graph: Graph, precision: Precision, layers: Mapping[str, Layer] | None = None, matrices: Matrices | None = None
) -> None:
    if precision.changes_model:
        to_blocks(graph, matrices or {})
    elif precision.is_quantised:
        to_int8(graph, precision.weights, layers or {})
    elif not precision.is_full:
        to_half(graph, precision)
    if precision.kv_cache in HALF_TYPES:
        narrow_caches(graph, HALF_TYPES[precision.kv_cache])
    graph.tidy()
