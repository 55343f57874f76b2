"""Takes convolutions with one filter a channel off the product kernel, whose tile they would leave nearly empty."""

from sharkbench.frontend.graph import Graph, arguments, shape_of
from sharkbench.frontend.named_ops import CONV, DEPTHWISE
from sharkbench.frontend.rewrites.patterns import without_padding


def slide_depthwise(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(CONV):
        x, weight, *epilogue, stride, dilation, groups = arguments(node).values()
        outputs, _, _, inputs = shape_of(weight)
        filters = graph.constant(weight)
        if filters is None or (outputs, inputs) != (groups, 1):
            continue
        weight = graph.weight(graph.constant_name(weight), filters[..., 0].permute(1, 2, 0))
        x, padding = without_padding(x)
        graph.replace(node, graph.call(node, DEPTHWISE, x, weight, *epilogue, stride, dilation, padding))
        count += 1
    return count
