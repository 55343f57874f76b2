"""Takes an fp32 graph to a lower precision, after the rewrites, so that what they fold is rounded once."""

from sharkbench.frontend.graph import Graph
from sharkbench.frontend.precision.half import to_half
from sharkbench.frontend.precision.int8 import to_int8

# The first makes rounding errors several times as large, and the second would choose another type.
FP32_REWRITES = ("conv_as_winograd", "narrow_weights")


def apply_precision(graph: Graph, precision: str) -> None:
    if precision == "int8":
        to_int8(graph)
    elif precision != "fp32":
        to_half(graph, precision)
    graph.tidy()
