"""Tensors with no values, or with no axes."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from sharkbench.frontend.graph import arguments, aten, shape_of
from sharkbench.frontend.named_ops import ELEMENTWISE
from sharkbench.frontend.symbols import is_fixed, size_of
from sharkbench.frontend.workarounds.registry import around, name_of, op_of, tensors_of

# With no index, they change nothing.
WRITES = ("index_put", "index_reduce", "put", "scatter", "scatter_add", "scatter_reduce", "slice_scatter")
SUMS = (aten.addmm.default, aten.bmm.default, aten.mm.default, aten.sum.dim_IntList)
# Their `dim` is one of the result.
ADDING_AN_AXIS = ("unsqueeze", "select_scatter")


def _is_empty(value: Any) -> bool:
    return isinstance(value, Tensor) and 0 in map(size_of, value.shape)


def _meets_an_empty(node: Node) -> bool:
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    maker = node.all_input_nodes[0] if node.target is aten._to_copy.default else node
    return (
        maker.target not in (aten.full.default, ELEMENTWISE)
        and isinstance(values[0], Tensor)
        and any(map(_is_empty, values))
    )


@around(when=_meets_an_empty)
def empty_tensors(node: Node, given: dict[str, Any]) -> Any:
    """IREE crashes on most ops that take or give one, by a division by zero."""
    op = op_of(node)
    results, operands = node.meta["val"], [each for each in tree_leaves(given) if isinstance(each, Tensor)]
    if all(map(_is_empty, tree_leaves(results))):
        return tree_map(lambda each: torch.full(each.shape, 0, dtype=each.dtype), results)
    if op is aten.cat.default:
        return torch.cat([each for each in operands if not _is_empty(each)], given["dim"])
    if name_of(node) in WRITES:
        return given["self"]
    if op is aten.addmm.default and given["beta"]:
        return (given["self"] * given["beta"]).expand(results.shape)
    if op in SUMS:
        return torch.full(results.shape, 0, dtype=results.dtype)
    if all(_is_empty(each) and is_fixed(*each.shape) for each in operands) and operands:
        return op(**tree_map_only(Tensor, lambda each: torch.empty(each.shape, dtype=each.dtype), given))
    return NotImplemented


def _names_a_missing_axis(node: Node) -> bool:
    name = name_of(node)
    has_none = name not in ADDING_AN_AXIS and not all(map(shape_of, tensors_of(node)))
    return has_none and bool({"dim", "dims", "dimension"} & arguments(node).keys())


@around(when=_names_a_missing_axis)
def tensors_of_no_axes(node: Node, given: dict[str, Any]) -> Any:
    """PyTorch lets an op work along axis 0 of one, and IREE does not."""
    if node.target in (aten.permute.default, aten.permute_copy.default, aten.squeeze.dim, aten.squeeze.dims):
        return given["self"]
    return op_of(node)(**tree_map_only(Tensor, torch.atleast_1d, given))
