"""Stores a matrix in 16 bits where that changes none of its values. Kernels widen it, and compute in fp32."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.graph import Graph, arguments, identity_of, is_plain_float
from sharkbench.frontend.named_ops import CONV, LINEAR

aten = torch.ops.aten
NARROW_TYPES = (torch.bfloat16, torch.float16)
# Most tensors that are not exact show it in their first few values.
FIRST_LOOK, PIECE = 1, 1 << 22
# By storage, so that entry points over the same weights share one narrow copy.
_narrowed: WeakKeyDictionary[torch.UntypedStorage, dict[tuple, Tensor | None]] = WeakKeyDictionary()


def narrow_weights(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(LINEAR, CONV, ROUTED_LINEAR, aten.embedding.default):
        weight = arguments(node)["weight"]
        tensor = graph.constant(weight) if is_plain_float(weight) else None
        if tensor is None:
            continue
        known = _narrowed.setdefault(tensor.untyped_storage(), {})
        if identity_of(tensor) not in known:
            known[identity_of(tensor)] = _narrowest(tensor)
        if (narrow := known[identity_of(tensor)]) is not None:
            _use(graph, node, graph.weight(graph.constant_name(weight), narrow))
            count += 1
    return count


def _narrowest(tensor: Tensor) -> Tensor | None:
    pieces = (tensor[:FIRST_LOOK], *tensor.split(max(PIECE // tensor[0].numel(), 1)))
    exact = (dtype for dtype in NARROW_TYPES if all(torch.equal(each.to(dtype).float(), each) for each in pieces))
    return next((tensor.to(dtype) for dtype in exact), None)


def _use(graph: Graph, node: Node, weight: Node) -> None:
    remade = graph.remake(node, node, weight=weight)
    if node.target is aten.embedding.default:
        remade = graph.call(node, aten._to_copy.default, remade, dtype=torch.float32)
    graph.replace(node, remade)
