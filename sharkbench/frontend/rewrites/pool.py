"""Makes max pools channels-last, like the convolutions around them."""

import torch

from sharkbench.frontend.graph import Graph, arguments, first_result, is_plain_float, shape_of
from sharkbench.frontend.named_ops import MAX_POOL
from sharkbench.frontend.rewrites.patterns import height_and_width
from sharkbench.frontend.symbols import is_fixed

aten = torch.ops.aten


def pool_channels_last(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(aten.max_pool2d_with_indices.default):
        given, result = arguments(node), first_result(node)
        if result is None or not is_plain_float(result) or not is_fixed(*shape_of(given["self"])[-3:]):
            continue
        window, stride, dilation, before = (
            height_and_width([value] if isinstance(value, int) else value, 2, 0)
            for value in (
                given["kernel_size"],
                given["stride"] or given["kernel_size"],
                given["dilation"],
                given["padding"],
            )
        )
        image = (
            given["self"] if len(shape_of(result)) == 4 else graph.call(node, aten.unsqueeze.default, given["self"], 0)
        )
        padding = []
        for axis, (size, outputs) in enumerate(zip(shape_of(image)[2:], shape_of(result)[-2:], strict=True)):
            reach = (outputs - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1
            padding += [before[axis], max(reach - size - before[axis], 0)]
        x = graph.call(node, aten.permute.default, image, [0, 2, 3, 1])
        pooled = graph.call(node, MAX_POOL, x, window, stride, dilation, padding)
        pooled = graph.call(node, aten.permute.default, pooled, [0, 3, 1, 2])
        graph.replace(result, graph.view(node, pooled, shape_of(result)))
        count += 1
    return count
