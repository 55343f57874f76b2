"""Takes an fp32 graph to a lower precision, after the rewrites, so that what they fold is rounded once."""

from collections.abc import Mapping

from sharkbench.core.precision import Precision
from sharkbench.frontend.graph import Graph
from sharkbench.frontend.precision.half import to_half
from sharkbench.frontend.precision.int8 import to_int8
from sharkbench.workloads.calibration import Layer

# The first makes rounding errors several times as large, and the second would choose another type.
FP32_REWRITES = ("conv_as_winograd", "narrow_weights")


def apply_precision(graph: Graph, precision: Precision, layers: Mapping[str, Layer] | None = None) -> None:
    if precision.is_quantised:
        to_int8(graph, precision.weights, layers or {})
    elif not precision.is_full:
        to_half(graph, precision)
    graph.tidy()
