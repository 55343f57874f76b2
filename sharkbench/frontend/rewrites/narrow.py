"""Stores a matrix in 16 bits where that changes none of its values. Kernels widen it, and compute in fp32."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, identity_of, is_plain_float
from sharkbench.frontend.named_ops import CONV, LINEAR
from sharkbench.frontend.rewrites.patterns import for_each

NARROW_TYPES = (torch.bfloat16, torch.float16)
# Most tensors that are not exact show it in their first few values.
FIRST_LOOK, PIECE = 1, 1 << 22
# By storage, so that entry points over the same weights share one narrow copy.
_narrowed: WeakKeyDictionary[torch.UntypedStorage, dict[tuple, Tensor | None]] = WeakKeyDictionary()


@for_each(LINEAR, CONV, ROUTED_LINEAR, aten.embedding.default)
def narrow_weights(graph: Graph, node: Node) -> Node | None:
    weight = arguments(node)["weight"]
    if (tensor := graph.constant(weight) if is_plain_float(weight) else None) is None:
        return None
    known = _narrowed.setdefault(tensor.untyped_storage(), {})
    if identity_of(tensor) not in known:
        known[identity_of(tensor)] = _narrowest(tensor)
    if (narrow := known[identity_of(tensor)]) is None:
        return None
    remade = graph.remake(node, node, weight=graph.derived_weight(weight, narrow))
    return graph.replace(node, graph.cast(node, remade, dtype_of(node)))  # A lookup gives its table's type.


def _narrowest(tensor: Tensor) -> Tensor | None:
    pieces = (tensor[:FIRST_LOOK], *tensor.split(max(PIECE // tensor[0].numel(), 1)))
    exact = (dtype for dtype in NARROW_TYPES if all(torch.equal(each.to(dtype).float(), each) for each in pieces))
    return next((tensor.to(dtype) for dtype in exact), None)
