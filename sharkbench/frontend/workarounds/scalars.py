"""Python's floats: constants, and arithmetic on sizes such as `int(1.5 * height)` or `length ** 0.5`."""

import math
import operator
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx import Node

from sharkbench.errors import StageError
from sharkbench.frontend.graph import Graph, aten, dtype_of
from sharkbench.frontend.importer import origin_of
from sharkbench.frontend.workarounds.registry import takes_float64, workaround

prim = torch.ops.prim
ROUNDINGS: dict[Any, Any] = {
    round: aten.round.default,
    math.trunc: aten.trunc.default,
    torch.sym_int: aten.trunc.default,
    math.ceil: aten.ceil.default,
    math.floor: aten.floor.default,
}
# IREE has these for tensors alone.
TENSOR_OPS: dict[Any, Any] = {
    operator.pow: aten.pow.Tensor_Tensor,
    torch.sym_max: aten.maximum.default,
    torch.sym_min: aten.minimum.default,
    torch.sym_sqrt: aten.sqrt.default,
}


@workaround
def arithmetic_on_sizes(graph: Graph) -> None:
    """IREE lacks most of it, and rounds the rest otherwise than Python."""

    def before(node: Node, op: Any, *operands: Any, value: Any = None) -> Node:
        with graph.fx.inserting_before(node):
            made = graph.fx.call_function(op, operands)
        made.meta["val"] = node.meta["val"] if value is None else value
        return made

    def as_tensor(node: Node, number: Any, dtype: torch.dtype) -> Node:
        made = graph.call(node, aten.scalar_tensor.default, 0, dtype=dtype)
        made.update_arg(0, number)
        return made

    for node in graph.nodes(torch.sym_float):
        node.target = aten.Float.Scalar
    for node in graph.nodes(operator.mod):  # IREE's remainder has the sign of the left side, as in C.
        if not isinstance(node.meta["val"], torch.SymFloat):
            whole = before(node, aten.mul.int, before(node, aten.floordiv.int, *node.args), node.args[1])
            node.target, node.args = aten.sub.int, (node.args[0], whole)
    # IREE's host code cannot round to even, nor make an integer of a float64.
    for node in graph.nodes(*(ROUNDINGS if graph.keeps_float64 else [round])):
        _require_exact(number := node.all_input_nodes[0])
        rounded = graph.call(node, ROUNDINGS[node.target], as_tensor(node, number, torch.float32))
        node.target, node.args = aten.Int.Tensor, (graph.cast(node, rounded, torch.int64),)
    for node in graph.nodes(*ROUNDINGS):
        _require_exact(number := node.all_input_nodes[0])
        negated = before(node, aten.mul.float, number, -1.0, value=number.meta["val"])
        up = before(node, aten.ceil.float, number)
        down = before(node, aten.neg.int, before(node, aten.ceil.float, negated))
        # IREE's own cast rounds to the nearest.
        cut = before(node, aten.add.int, before(node, prim.max.int, down, 0), before(node, prim.min.int, up, 0))
        results: dict[Any, Node] = {math.ceil: up, math.floor: down}
        node.replace_all_uses_with(results.get(node.target, cut))
        graph.fx.erase_node(node)
    for node in graph.nodes(*TENSOR_OPS):
        if isinstance(node.meta["val"], torch.SymFloat):
            tensors = [as_tensor(node, each, torch.float32) for each in node.args]
            result = graph.call(node, TENSOR_OPS[node.target], *tensors)
            node.target, node.args = aten.item.default, (result,)
    for node in graph.nodes(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor):
        if isinstance(first := node.args[0], Node) and not isinstance(first.meta["val"], torch.Tensor):
            node.update_arg(0, as_tensor(node, first, dtype_of(node)))


@workaround
def round_constants(graph: Graph) -> None:
    """IREE cuts a Python float down to fp32 towards zero, and then 3 times a third is under 1."""
    for node in graph.fx.nodes:
        is_wide = takes_float64(node) or getattr(node.meta.get("val"), "dtype", None) == torch.float64
        if getattr(node.target, "namespace", None) == "aten" and not is_wide:
            node.args = tuple(_in_fp32(each) if isinstance(each, float) else each for each in node.args)


def _in_fp32(number: float) -> float:
    return float(np.float32(number)) if abs(number) <= torch.finfo().max else number


def _require_exact(number: Node) -> None:
    """A module computes in fp32, where 0.7 * 90 is 63. In Python it is just under."""
    value = number.meta["val"]
    factors = map(float, value.node.expr.atoms(sympy.Float)) if isinstance(value, torch.SymFloat) else ()
    if factor := next((each for each in factors if _in_fp32(each) != each), None):
        layer, line = origin_of(number)
        raise StageError(
            "lower",
            f"{layer} rounds a multiple of a dynamic size by {factor:g} ({line}), which a module would round otherwise "
            "at some sizes. Work the size out in whole numbers, such as height * 7 // 10, or compile for one size.",
            lasting=True,
        )
