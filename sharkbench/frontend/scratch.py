"""Cuts a network whose images have dynamic sizes into pieces that each allocate their own scratch memory.

IREE reuses a dynamic tensor's memory only for one of the very same size, so in one piece a ResNet takes eight times
what it needs. And its pool keeps only blocks of up to 64 MiB, so all of that would be faulted in again at each call.
"""

import math

from sharkbench.frontend import named_ops as ops
from sharkbench.frontend.graph import Graph, shape_of, typical_shape
from sharkbench.frontend.symbols import is_fixed

IMAGE_OPS = (
    ops.CONV, ops.QUANTISED_CONV, ops.DEPTHWISE, ops.MAX_POOL, ops.GROUP_NORM, ops.WINOGRAD_INPUT, ops.WINOGRAD_OUTPUT,
)  # fmt: skip
# At the size that is timed. A piece costs some 20 microseconds, and this one still fits the pool at 16 times the area.
PIECE_BYTES = 2 << 20


def split_scratch(graph: Graph) -> None:
    total = 0
    for node in graph.nodes(*IMAGE_OPS):
        if not is_fixed(*shape_of(node)[1:]):
            total += math.prod(typical_shape(node)) * node.meta["val"].element_size()
        if total >= PIECE_BYTES:
            total, barrier = 0, graph.call(node.next, ops.BARRIER, node)
            node.replace_all_uses_with(barrier, lambda user, own=barrier: user is not own)  # type: ignore[misc]
