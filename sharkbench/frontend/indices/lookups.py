"""Marks each index of an exported graph with the range that its op takes. Decomposing would forget that."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg

from sharkbench.frontend.graph import arguments, aten, dtype_of
from sharkbench.frontend.named_ops import define
from sharkbench.frontend.regions import layer_of
from sharkbench.ops.op import Op, Tensor

MASKS = (torch.bool, torch.uint8)
# With their in-place forms.
ALONG_AN_AXIS = (
    "gather", "index_add", "index_copy", "index_fill", "index_reduce", "index_select", "scatter", "scatter_add",
    "scatter_reduce",
)  # fmt: skip
TAKE_NEGATIVE = ("index", "index_fill", "index_put", "put", "take")
LOSSES = ("cross_entropy_loss", "nll_loss", "nll_loss2d", "nll_loss_forward", "nll_loss2d_forward", "nll_loss_nd")


class MarkedIndex(Op, name="marked_index"):
    """It lives only during capture, and is in no Program."""

    index: Tensor
    size: int
    takes_negative: bool
    op: str


MARKED_INDEX = define(MarkedIndex, lambda op: op.index.clone())


@dataclass(frozen=True)
class Lookup:
    """`size` is a number or a node. An index that equals `ignored` is not looked up."""

    op: str
    index: Node
    size: Any
    ignored: int | None = None

    @property
    def takes_negative(self) -> bool:
        return self.op in TAKE_NEGATIVE


# Adds an op in front of the lookup.
Add = Callable[..., Node]


def mark_indices(exported: ExportedProgram) -> None:
    _replace_indices(exported, lambda add, each: add(MARKED_INDEX, each.index, each.size, each.takes_negative, each.op))


def strict_in_onnx(exported: ExportedProgram) -> ExportedProgram:
    """ONNX counts any negative index from the end, and its one-hot takes any number. This makes those lookups fail."""

    def strict(add: Add, lookup: Lookup) -> Node:
        index = lookup.index
        if not lookup.takes_negative:
            index = add(aten.masked_fill.Scalar, index, add(aten.lt.Scalar, index, 0), torch.iinfo(torch.int32).max)
        if lookup.op == "one_hot":
            classes = add(aten.unsqueeze.default, add(aten.arange.default, lookup.size), 1)
            index = add(aten.squeeze.dim, add(aten.embedding.default, classes, index), -1)
        return index

    _replace_indices(exported, strict)
    return exported


def _replace_indices(exported: ExportedProgram, change: Callable[[Add, Lookup], Node]) -> None:
    """In branches and other regions too."""
    for module in (each for each in exported.graph_module.modules() if isinstance(each, GraphModule)):
        for node in list(module.graph.nodes):
            if getattr(node.target, "namespace", None) == "aten":
                _replace_in(node, change)
        module.recompile()


def _replace_in(node: Node, change: Callable[[Add, Lookup], Node]) -> None:
    def add(target: Any, *args: Any) -> Node:
        with node.graph.inserting_before(node):
            added = node.graph.call_function(target, args)
        with node.all_input_nodes[0].meta["val"].fake_mode:
            added.meta = layer_of(node) | {"val": target(*map_arg(args, lambda each: each.meta["val"]))}
        return added

    def changed(lookup: Lookup) -> Node:
        if lookup.ignored is None:
            return change(add, lookup)
        is_ignored = add(aten.eq.Scalar, lookup.index, lookup.ignored)
        used = Lookup(lookup.op, add(aten.masked_fill.Scalar, lookup.index, is_ignored, 0), lookup.size)
        return add(aten.masked_fill.Scalar, change(add, used), is_ignored, lookup.ignored)

    given = arguments(node)
    for name, position, lookup in list(_lookups(node, given, add)):
        value: Any = changed(lookup)
        if position is not None:
            given[name] = value = [*given[name][:position], value, *given[name][position + 1 :]]
        if name in node.kwargs:
            node.update_kwarg(name, value)
        else:
            node.update_arg(list(given).index(name), value)


def _lookups(node: Node, given: dict[str, Any], add: Add) -> Iterator[tuple[str, int | None, Lookup]]:
    """Each with the argument that holds its index, and its place if that is a list."""
    op = node.target.overloadpacket.__name__.strip("_").removesuffix("_forward_only")  # type: ignore[union-attr]

    def size_along(table: Node, axis: int) -> Any:
        shape = table.meta["val"].shape or [1]
        return shape[axis] if isinstance(shape[axis], int) else add(aten.sym_size.int, table, axis % len(shape))

    if op in ("embedding", "embedding_bag"):
        yield "indices", None, Lookup(op, given["indices"], size_along(given["weight"], 0))
    elif op in ALONG_AN_AXIS:
        yield "index", None, Lookup(op, given["index"], size_along(given["self"], given["dim"]))
    elif op in ("take", "put") or (op == "take_along_dim" and given["dim"] is None):  # With an axis, it wraps around.
        name = "indices" if op == "take_along_dim" else "index"
        yield name, None, Lookup(op, given[name], size_along(add(aten.reshape.default, given["self"], [-1]), 0))
    elif op in ("max_unpool2d", "max_unpool3d") and all(isinstance(size, int) for size in given["output_size"]):
        yield "indices", None, Lookup(op, given["indices"], math.prod(given["output_size"]))
    elif op == "multi_margin_loss":
        yield "target", None, Lookup(op, given["target"], size_along(given["self"], -1))
    elif op == "one_hot" and given["num_classes"] != -1:
        yield "self", None, Lookup(op, given["self"], given["num_classes"])
    elif op in LOSSES and not given["target"].meta["val"].is_floating_point():
        classes = size_along(given["self"], int(given["self"].meta["val"].ndim > 1))
        yield "target", None, Lookup(op, given["target"], classes, given["ignore_index"])
    elif op in ("index", "index_put"):
        axis = 0
        for position, index in enumerate(given["indices"]):
            is_mask = index is not None and dtype_of(index) in MASKS
            if index is not None and not is_mask:
                yield "indices", position, Lookup(op, index, size_along(given["self"], axis))
            axis += index.meta["val"].ndim if is_mask else 1
