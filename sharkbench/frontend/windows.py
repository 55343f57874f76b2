"""Spells out the convolutions, pools and pads whose sizes IREE does not take."""

import torch

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, shape_of
from sharkbench.frontend.symbols import is_fixed


def legalise_windows(graph: Graph) -> None:
    _crop_convolutions(graph)
    _crop_pools(graph)
    _spell_out_adaptive_pools(graph)
    _slice_for_negative_pads(graph)


def _crop_convolutions(graph: Graph) -> None:
    """Where there is room for one window and a little more, IREE takes all of it for the window."""
    for node in graph.nodes(aten.convolution.default):
        given = arguments(node)
        x, sizes, kernel = given["input"], shape_of(node)[2:], shape_of(given["weight"])[2:]
        if given["transposed"] or 1 not in sizes or not is_fixed(*shape_of(x)[2:]):
            continue
        padding, dilation = ((list(given[name]) * len(sizes))[: len(sizes)] for name in ("padding", "dilation"))
        for axis in (axis for axis, size in enumerate(sizes) if size == 1):
            window, size = dilation[axis] * (kernel[axis] - 1) + 1, shape_of(x)[axis + 2]
            if size + 2 * padding[axis] > window:
                pads = [0, 0] * (len(sizes) - 1 - axis) + [padding[axis]] * 2
                x = graph.call(node, aten.constant_pad_nd.default, x, pads, 0.0) if padding[axis] else x
                x, padding[axis] = graph.call(node, aten.slice.Tensor, x, axis + 2, 0, window), 0
        if x is not given["input"]:
            graph.replace(node, graph.remake(node, node, input=x, padding=padding))


def _crop_pools(graph: Graph) -> None:
    """As for convolutions. And with `ceil_mode` a window may be far larger than its input, which IREE would pad."""
    for node in graph.nodes(aten.avg_pool2d.default):
        given = arguments(node)
        x, kernel = given["self"], (list(given["kernel_size"]) * 2)[:2]
        stride = (list(given["stride"] or kernel) * 2)[:2]
        if not is_fixed(*shape_of(x)[-2:]) or any(given["padding"]):
            continue
        single = [axis for axis in (-2, -1) if shape_of(node)[axis] == 1 and kernel[axis] != shape_of(x)[axis]]
        for axis in single:
            kernel[axis] = stride[axis] = min(kernel[axis], shape_of(x)[axis])
            x = graph.call(node, aten.slice.Tensor, x, axis, 0, kernel[axis])
        if single:
            graph.replace(node, graph.remake(node, node, self=x, kernel_size=kernel, stride=stride))


def _spell_out_adaptive_pools(graph: Graph) -> None:
    """IREE takes no uneven one, and fails to fuse an even one with a transposition."""
    for node in graph.nodes(aten._adaptive_avg_pool2d.default):
        x = node.all_input_nodes[0]
        sizes, counts = shape_of(x)[-2:], shape_of(node)[-2:]
        if not is_fixed(*sizes, *counts) or counts == [1, 1]:
            continue
        if sizes[0] % counts[0] or sizes[1] % counts[1]:
            for size, count in zip(sizes[::-1], counts[::-1], strict=True):
                shares = torch.nn.functional.adaptive_avg_pool1d(torch.eye(size), count).to(dtype_of(x))
                x = graph.inline(node, _pooled_and_transposed, x, graph.weight(node.name, shares))
        elif sizes != counts:
            window = [size // count for size, count in zip(sizes, counts, strict=True)]
            x = graph.call(node, aten.avg_pool2d.default, x, window, window)
        graph.replace(node, x)


def _pooled_and_transposed(x: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    return x.flatten(0, -2).mm(shares).view(*x.shape[:-1], -1).transpose(-1, -2)


def _slice_for_negative_pads(graph: Graph) -> None:
    for node in graph.nodes(aten.constant_pad_nd.default):
        x, pads, value = arguments(node).values()
        if not is_fixed(*pads) or min(pads, default=0) >= 0:
            continue
        x = graph.call(node, aten.constant_pad_nd.default, x, [max(pad, 0) for pad in pads], value)
        for axis, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True), 1):
            x = graph.call(node, aten.slice.Tensor, x, -axis, max(-before, 0), after if after < 0 else None)
        graph.replace(node, x)
