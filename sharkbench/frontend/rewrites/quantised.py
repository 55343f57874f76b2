"""Finds the integers in a model that comes quantised, and keeps its own scales and zero points."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import SCALES, Graph, arguments, aten, dtype_of, is_plain_float, shape_of
from sharkbench.frontend.named_ops import CONV, DYNAMIC_GRID, FAKE_QUANTISE, INTEGER_CONV, INTEGER_LINEAR, LINEAR
from sharkbench.frontend.rewrites.patterns import RESHAPES, for_each

BYTES = (torch.int8, torch.uint8)
BLOCK_SIZES = (256, 128, 64, 32, 16)


@dataclass(frozen=True)
class _Dequantised:
    integers: Node
    step: Node
    zero_point: Node | None

    def grid(self, graph: Graph, before: Node) -> Node:
        low, zero = torch.iinfo(dtype_of(self.integers)).min, graph.number(self.zero_point or 0)
        if zero is not None and (step := graph.number(self.step)):
            return graph.weight(f"{before.name}.grid", torch.tensor([step, low - zero]))
        if self.zero_point and (whole := _dynamic_grid_of(_origin(self.step), self.zero_point)):
            return whole
        zero_point = self.zero_point or graph.call(before, aten.full_like.default, self.step, 0)
        return graph.inline(
            before, lambda step, zero: torch.cat([step.view(1), low - zero.view(1)]), self.step, zero_point
        )


def _dynamic_grid_of(step: Node, zero_point: Node) -> Node | None:
    while zero_point.target in (*RESHAPES, aten._to_copy.default):
        zero_point = zero_point.all_input_nodes[0]
    least, grid = zero_point.target is aten.neg.default and zero_point.all_input_nodes[0], next(iter(step.args), None)
    parts = [(each.target, *each.args) for each in (step, least) if each]
    is_whole = parts == [(aten.select.int, grid, 0, place) for place in (0, 1)]
    return grid if is_whole and isinstance(grid, Node) and grid.target is DYNAMIC_GRID else None


@for_each(aten.mul.Tensor)
def find_fake_quantise(graph: Graph, node: Node) -> Node | None:
    """Quantising to bytes and straight back becomes one op, which the other rewrites can see through."""
    if not (found := _dequantised(graph, node)) or found.integers.target is not aten._to_copy.default:
        return None
    clamped, limits = found.integers.all_input_nodes[0], torch.iinfo(dtype_of(found.integers))
    if clamped.target is not aten.clamp.default or list(arguments(clamped).values())[1:] != [limits.min, limits.max]:
        return None
    rounded, zero_point = _by_a_number(clamped.all_input_nodes[0], aten.add.Tensor)
    if rounded.target is not aten.round.default:
        return None
    x, step = _by_a_number(rounded.all_input_nodes[0], aten.div.Tensor)
    if not (step and _is_equal(graph, step, found.step) and _is_equal(graph, zero_point, found.zero_point)):
        return None
    if not is_plain_float(x) or not shape_of(x) or shape_of(x) != shape_of(node):
        return None
    return graph.replace(node, graph.call(node, FAKE_QUANTISE, x, found.grid(graph, node)))


@for_each(LINEAR, CONV)
def keep_integer_weights(graph: Graph, node: Node) -> Node | None:
    """A matrix that is bytes times scales is stored so. If its input is quantised too, integers are multiplied."""
    x, source, *epilogue = list(arguments(node).values())[:5]
    window, weight = list(arguments(node).values())[5:], graph.constant(source)
    if weight is None or source.meta.get(SCALES) is None or (window and window[-1] > 1):
        return None
    if not (parts := _as_integers(weight, source.meta[SCALES])):
        return None
    integers, scales = (graph.derived_weight(source, *each) for each in zip(parts, (".int8", ".scales"), strict=True))
    x, grid = _before_rounding(graph, node, x) if len(parts[1]) == 1 else (x, None)
    sums = graph.derived_weight(source, weight.flatten(1).sum(1, dtype=torch.float64).float(), ".sums")
    rounding = grid, grid and sums
    op = INTEGER_CONV if window else INTEGER_LINEAR
    return graph.replace(node, graph.call(node, op, x, integers, scales, *epilogue, *rounding, *window))


def _before_rounding(graph: Graph, before: Node, x: Node) -> tuple[Node, Node | None]:
    """With the grid that it is rounded to. Zeros around an image are on any grid."""
    if x.target is FAKE_QUANTISE:
        return x.all_input_nodes[0], x.all_input_nodes[1]
    if found := x.target is aten.mul.Tensor and _dequantised(graph, x):
        return x, found.grid(graph, before)
    is_padding = x.target is aten.constant_pad_nd.default and arguments(x)["value"] == 0
    if not (is_padding or x.target in (*RESHAPES, aten.permute.default)):
        return x, None
    earlier, grid = _before_rounding(graph, before, x.all_input_nodes[0])
    return x if earlier is x.all_input_nodes[0] else graph.remake(before, x, self=earlier), grid


def _dequantised(graph: Graph, node: Node) -> _Dequantised | None:
    steps, step = _by_a_number(node, aten.mul.Tensor)
    floats, zero_point = _by_a_number(steps, aten.sub.Tensor)
    if not step or not is_plain_float(node) or floats.target is not aten._to_copy.default:
        return None
    integers = floats.all_input_nodes[0]
    if dtype_of(integers) not in BYTES or not (zero_point is None or _is_a_byte(graph, zero_point, dtype_of(integers))):
        return None
    return _Dequantised(integers, step, zero_point) if graph.number(step) != 0 else None


def _by_a_number(node: Node, op: Any) -> tuple[Node, Node | None]:
    """The two operands of such an op, if the second is one number. Else the node itself."""
    if node.target is op and arguments(node).get("alpha", 1) == 1 and all(map(is_plain_float, node.args)):
        first, second = node.all_input_nodes[0], node.all_input_nodes[-1]
        if math.prod(shape_of(second)) == 1:
            return first, second
    return node, None


def _origin(node: Node) -> Node:
    return _origin(node.all_input_nodes[0]) if node.target in RESHAPES else node


def _is_a_byte(graph: Graph, value: Node, dtype: torch.dtype) -> bool:
    if (number := graph.number(value)) is not None:
        return number.is_integer() and torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
    return _origin(value).target is aten._to_copy.default and dtype_of(_origin(value).all_input_nodes[0]) == dtype


def _is_equal(graph: Graph, one: Node | None, other: Node | None) -> bool:
    if (number := graph.number(one or 0)) is not None or not (one and other):
        return number is not None and number == graph.number(other or 0)
    one, other = _origin(one), _origin(other)
    are_casts = one.target is other.target is aten._to_copy.default
    return one is other or (are_casts and one.args[0] is other.args[0])


def _as_integers(weight: Tensor, factors: Tensor) -> tuple[Tensor, Tensor] | None:
    """The weight as int8, and its scales as [blocks, out], if some layout of the `factors` gives it back exactly."""
    rows = weight.reshape(len(weight), -1)
    factors = factors.reshape(1).expand(len(rows)) if factors.numel() == 1 else factors
    if factors.numel() % len(rows):
        return None
    for scales in (factors.reshape(len(rows), -1), factors.reshape(-1, len(rows)).T):
        if scales.shape == rows.shape:  # They were repeated over each block.
            blocks = (scales.unflatten(1, (-1, size)) for size in BLOCK_SIZES if scales.shape[1] % size == 0)
            scales = next((each[..., 0] for each in blocks if (each == each[..., :1]).all()), scales)
        count = scales.shape[1]
        if count > 1 and (weight.ndim > 2 or rows.shape[1] % (count * BLOCK_SIZES[-1])):
            continue
        integers = (rows.unflatten(1, (count, -1)) / scales[..., None]).nan_to_num().round().clamp(-128, 127)
        if (integers * scales[..., None]).flatten(1).equal(rows):
            return integers.to(torch.int8).reshape(weight.shape), scales.T.contiguous()
    return None
