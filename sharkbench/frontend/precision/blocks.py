"""Puts the matrices that were quantised to 4 to 6 bits in place of the values that they stand for."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.cache_ops import ROUTED_LINEAR, gathering_route
from sharkbench.frontend.graph import Graph, arguments, aten, identity_of, is_plain_float, shape_of
from sharkbench.frontend.named_ops import LINEAR, RMS_NORM, define, finish
from sharkbench.frontend.rewrites.linear import MATMULS, pack_one, shared_matrix
from sharkbench.frontend.rewrites.patterns import RESHAPES
from sharkbench.ops import schemas
from sharkbench.ops.formula import IDENTITY
from sharkbench.quantisation.blocks import BlockMatrix, dequantise

# By the identity of the [..., out, in] view of the model's weight.
Matrices = Mapping[tuple[Any, ...], BlockMatrix]


def _values(op: Any) -> Tensor:
    return dequantise(op.weight, op.scales, op.smoothing, op.bits)


def _block_linear(op: Any) -> Tensor:
    x = op.x if op.gate is None else op.x * op.gate
    x = F.rms_norm(x, x.shape[1:], None, op.eps) if op.eps else x
    x, weight = x if op.gain is None else x * op.gain, _values(op)
    return finish(F.linear(x, weight) if weight.ndim == 2 else gathering_route(x, weight, op.experts), op)


def _no_rows(weight: Tensor, _scales: Tensor, _smoothing: Tensor | None, bits: int) -> Tensor:
    return weight.new_empty(weight.shape[0], weight.shape[1] * 32 // bits, dtype=torch.float32)


BLOCK_ROWS = define(schemas.BlockRows, _values, fake=_no_rows)
BLOCK_LINEAR, ROUTED_BLOCK_LINEAR = (
    define(each, _block_linear, lambda op: op.weight.shape[-2])
    for each in (schemas.BlockLinear, schemas.RoutedBlockLinear)
)


def to_blocks(graph: Graph, matrices: Matrices) -> None:
    """Any other use of such a weight keeps its values in fp32."""
    for node in graph.nodes(*MATMULS):
        weight = shared_matrix(graph, arguments(node)["mat2"])
        if weight is not None and identity_of(weight) in matrices:
            pack_one(graph, node)
    for node in graph.nodes(LINEAR, ROUTED_LINEAR, aten.embedding.default):
        source = arguments(node)["weight"]
        weight = graph.constant(source)
        if weight is not None and (matrix := matrices.get(identity_of(weight))):
            name = f"{graph.constant_name(source)}.int{matrix.bits}"
            parts = [graph.weight(f"{name}.{part}", getattr(matrix, part)) for part in ("words", "scales")]
            smoothing = None if matrix.smoothing is None else graph.weight(f"{name}.factors", matrix.smoothing)
            make = _looked_up if node.target is aten.embedding.default else _multiplied
            graph.replace(node, make(graph, node, *parts, smoothing, matrix.bits))
    graph.tidy()
    for node in graph.nodes(RMS_NORM, aten.mul.Tensor):
        _fold_into_readers(graph, node)


def _looked_up(graph: Graph, node: Node, words: Node, scales: Node, *more: Any) -> Node:
    count = math.prod(shape_of(node)[:-1])
    rows = (
        graph.view(node, graph.remake(node, node, weight=each), [count, shape_of(each)[1]]) for each in (words, scales)
    )
    return graph.view(node, graph.call(node, BLOCK_ROWS, *rows, *more), shape_of(node))


def _multiplied(graph: Graph, node: Node, *weights: Any) -> Node:
    given = arguments(node)
    operands = given["x"], *weights, given.get("bias"), given.get("residual"), given.get("activation", IDENTITY)
    if node.target is LINEAR:
        return graph.call(node, BLOCK_LINEAR, *operands, None, None, 0.0)
    return graph.call(node, ROUTED_BLOCK_LINEAR, *operands, None, None, 0.0, given["experts"])


def _fold_into_readers(graph: Graph, node: Node) -> None:
    """A norm or a gate becomes the prologue of the matmuls that read it, if nothing else does."""
    given, readers = arguments(node), _matmuls_reading(node)
    if not readers or any(shape_of(arguments(each)["x"])[1:] != shape_of(node)[-1:] for each in readers):
        return
    is_gate = node.target is aten.mul.Tensor
    if is_gate and not all(is_plain_float(each) and shape_of(each) == shape_of(node) for each in given.values()):
        return
    for reader in readers if is_gate or given["eps"] else ():
        shape, prologue = shape_of(arguments(reader)["x"]), given
        if is_gate:
            prologue = {
                "x": graph.view(reader, given["self"], shape),
                "gate": graph.view(reader, given["other"], shape),
            }
        graph.replace(reader, graph.remake(reader, reader, **prologue))


def _matmuls_reading(node: Node) -> list[Node]:
    """Nothing, unless they are all that read it, as their `x`, and have no prologue yet."""
    found = []
    for user in node.users:
        if user.target in RESHAPES:
            readers = _matmuls_reading(user)
        else:
            given = arguments(user) if user.target in (BLOCK_LINEAR, ROUTED_BLOCK_LINEAR) else {}
            is_open = [name for name, each in given.items() if each is node] == ["x"] and not (
                given["gate"] or given["eps"]
            )
            readers = [user] * is_open
        if not readers:
            return []
        found += readers
    return found
