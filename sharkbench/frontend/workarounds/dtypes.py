"""Element types: which one an op computes in, bytes, bools and float64."""

from typing import Any

import torch
from iree.compiler.extras.fx_importer import TORCH_DTYPE_TO_MLIR_TYPE_ASM
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of
from sharkbench.frontend.named_ops import BIT_CAST, ELEMENTWISE
from sharkbench.frontend.workarounds.registry import (
    Refusal,
    around,
    editing,
    instead_of,
    name_of,
    op_of,
    rank_of,
    tensors_of,
    workaround,
)

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGICAL = ("logical_and", "logical_not", "logical_or", "logical_xor", "all", "any")
# Beside the pointwise ones, these compute in the type of their result.
IN_RESULT_TYPE = ("cat", "copy", "cumprod", "cumsum", "fmax", "fmin", "logcumsumexp", "mean", "prod", "sum")
TESTS = ("isinf", "isnan", "signbit")
# These only move values, whatever their type is.
MOVES = (
    "_to_copy", "alias", "cat", "clone", "expand", "flip", "gather", "index", "index_select", "permute", "repeat",
    "select", "slice", "slice_scatter", "split_with_sizes", "squeeze", "unsqueeze", "view",
)  # fmt: skip
RIGHT_FOR_BOOLS = (
    *MOVES, *LOGICAL, "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "copy", "full", "full_like",
    "scalar_tensor", "where",
)  # fmt: skip
BYTES, UNSIGNED = (torch.int8, torch.uint8), (torch.uint8, torch.uint16, torch.uint32, torch.uint64)
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
# The arguments that choose among values, and keep their own type.
CHOOSING = ("condition", "index", "indices", "mask", "offsets", "sorter")


def _operands(node: Node) -> list[Node]:
    values = tree_leaves([each for name, each in arguments(node).items() if name not in CHOOSING])
    return [each for each in tensors_of(node) if each in values]


def _converted(given: dict[str, Any], convert: Any) -> dict[str, Any]:
    return {name: each if name in CHOOSING else tree_map(convert, each) for name, each in given.items()}


def _computes_in(node: Node) -> torch.dtype | None:
    if name_of(node) in LOGICAL:
        return torch.bool
    if name_of(node) in COMPARISONS:
        values = [each.meta["val"] if isinstance(each, Node) else each for each in node.args]
        kinds = {torch.SymFloat: 1.0, torch.SymBool: True}
        plain: Any = [each if isinstance(each, (Tensor, int, float)) else kinds.get(type(each), 1) for each in values]
        return torch.result_type(*plain)
    is_pointwise = torch.Tag.pointwise in op_of(node).tags and name_of(node) not in (*TESTS, *MOVES)
    return getattr(node.meta["val"], "dtype", None) if is_pointwise or name_of(node) in IN_RESULT_TYPE else None


def _has_other_types(node: Node) -> bool:
    dtype = _computes_in(node) if tensors_of(node) else None
    return dtype is not None and not dtype.is_complex and any(dtype_of(each) != dtype for each in _operands(node))


@around(when=_has_other_types)
def promote_operands(node: Node, given: dict[str, Any]) -> Any:
    """IREE leaves the operands of some ops in their own types, and then fails."""
    dtype = _computes_in(node)
    return op_of(node)(**_converted(given, lambda each: each.to(dtype) if isinstance(each, Tensor) else each))


def _narrow_types(node: Node) -> set[torch.dtype]:
    # A resize and a scattered mean have their own ways with bytes.
    if name_of(node) in MOVES or "upsample_bi" in name_of(node) or arguments(node).get("reduce") == "mean":
        return set()
    operands = {dtype_of(each) for each in _operands(node) or [node]}
    return operands & {*BYTES, *[torch.bool] * (name_of(node) not in RIGHT_FOR_BOOLS)}


@around(when=_narrow_types)
def widen_bytes_and_bools(node: Node, given: dict[str, Any]) -> Any:
    """IREE reads a uint8 as signed, crashes on some arithmetic of bytes and bools, and cannot make a constant byte."""
    narrow = _narrow_types(node)
    if torch.uint8 in narrow and type(given.get("other")) is int:
        given = given | {"other": given["other"] % 256}

    def widened(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.int() if value.dtype in narrow else value
        return torch.int32 if isinstance(value, torch.dtype) and value in narrow else value

    given = _converted(given, widened)
    numbers = {name: int(given[name]) for name in ("alpha", "other", "value") if isinstance(given.get(name), bool)}
    return op_of(node)(**given | numbers)


def _is_unsafe_cast(node: Node) -> bool:
    source, result = dtype_of(tensors_of(node)[0]), dtype_of(node)
    return source != result and (source in UNSIGNED or result in (*UNSIGNED, *BYTES))


@instead_of(aten._to_copy.default, when=_is_unsafe_cast)
def cast_unsigned(x: Tensor, *, dtype: torch.dtype, **_: Any) -> Tensor:
    """IREE extends an unsigned integer by its sign, and fails on casts to wide ones, or to a uint8 it can fold."""
    if x.dtype == torch.uint64:
        bits = BIT_CAST(x, "int64")
        return bits.to(dtype) + (bits < 0).to(dtype) * 2.0**64 if dtype.is_floating_point else bits
    if x.dtype in UNSIGNED:
        bits = BIT_CAST(x, _name_of(SIGNED[x.dtype])) if x.dtype in SIGNED else x
        return bits.to(torch.int64 if x.dtype == torch.uint32 else torch.int32) & torch.iinfo(x.dtype).max
    whole = x.long() if x.is_floating_point() else x.int() if x.element_size() < 4 else x
    if dtype in SIGNED:
        return BIT_CAST(whole.to(SIGNED[dtype]), _name_of(dtype))
    return ELEMENTWISE(whole, None, "lowest_byte") if dtype == torch.uint8 else whole


@around(aten.bitwise_or.Scalar, aten.bitwise_xor.Scalar)
def bits_of_a_number(node: Node, given: dict[str, Any]) -> Tensor:
    x = given["self"].to(dtype_of(node))
    return op_of(node).overloadpacket.Tensor(x, torch.full((), given["other"], dtype=x.dtype))


@instead_of(aten.view.dtype, when=lambda node: not rank_of(node))
def bits_of_a_scalar(x: Tensor, dtype: torch.dtype) -> Tensor:
    """IREE crashes on a tensor of no axes."""
    return x.reshape(1).view(dtype)


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@editing(*(getattr(aten, name).Scalar for name in COMPARISONS))
def compare_in_one_type(graph: Graph, node: Node) -> Any:
    """IREE folds a float constant's comparison with a whole number wrongly, or crashes on it."""
    tensor, number = arguments(node).values()
    if not (dtype_of(tensor).is_floating_point and isinstance(number, int)):
        return NotImplemented
    node.update_arg(1, float(number))
    return node


def refuse_other_types(graph: Graph) -> None:
    for node in graph.nodes():
        for each in (each for each in tree_leaves(node.meta.get("val")) if isinstance(each, Tensor)):
            if each.layout != torch.strided or each.dtype not in TORCH_DTYPE_TO_MLIR_TYPE_ASM:
                kind = each.dtype if each.layout == torch.strided else each.layout
                raise Refusal(f"gives a tensor of {kind}, which IREE lacks. Use a dense one of another type.").of(node)


@workaround
def keep_float64(graph: Graph) -> None:
    """Left alone, IREE computes all float64 in fp32."""
    graph.keeps_float64 = any(getattr(node.meta.get("val"), "dtype", None) == torch.float64 for node in graph.fx.nodes)
