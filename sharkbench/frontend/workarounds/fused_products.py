"""Arithmetic that is cut to whole numbers, where the last bit decides the result."""

import math

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import Graph, aten, dtype_of
from sharkbench.frontend.workarounds.registry import name_of, tensors_of, workaround

CUTS = (aten.floor.default, aten.ceil.default, aten.trunc.default, aten.round.default)
SUMS = ("add", "sub", "rsub", "sum")
# Through these, a result that is whole in PyTorch stays whole.
EXACT = (
    *SUMS, "mul", "div", "neg", "abs", "clamp", "where", "_to_copy", "clone", "alias", "view", "_unsafe_view", "expand",
    "permute", "transpose", "unsqueeze", "squeeze", "slice", "select", "cat",
)  # fmt: skip


@workaround
def round_products(graph: Graph) -> None:
    """IREE fuses a product into its sum, unrounded. Then -2 / 3 * 3 + 3 is just under 1, and cut to 0."""
    casts = [
        each for each in graph.nodes(aten._to_copy.default) if not _is_float(each) and dtype_of(each) != torch.bool
    ]
    pending = [(each, False) for node in (*graph.nodes(*CUTS), *casts) for each in tensors_of(node)]
    seen: set[tuple[Node, bool]] = set()
    while pending:
        node, is_summed = step = pending.pop()
        if step not in seen and _is_exact(node):
            seen.add(step)
            pending += [(each, is_summed or name_of(node) in SUMS) for each in tensors_of(node)]
    for product in [each for each in graph.fx.nodes if (each, True) in seen and name_of(each) == "mul"]:
        users = set(product.users)
        product.replace_all_uses_with(graph.inline(product.next, _as_rounded, product), users.__contains__)


def _is_float(node: Node) -> bool:
    return dtype_of(node).is_floating_point


def _is_exact(node: Node) -> bool:
    return getattr(node.target, "namespace", None) == "aten" and name_of(node) in EXACT and _is_float(node)


def _as_rounded(product: Tensor) -> Tensor:
    """The same values. No compiler fuses through a choice."""
    return torch.where(product != product, math.nan, product)
