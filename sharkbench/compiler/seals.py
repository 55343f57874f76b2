"""Keeps apart the ops that IREE fails to compile, or gets wrong, once it has fused them."""

from collections.abc import Callable
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.building import seal_result, sealed
from sharkbench.compiler.contractions import multiplier_of, pads_less_than_a_tile
from sharkbench.compiler.folding import LOOKUPS, foldable
from sharkbench.compiler.indexing_maps import Consumers, consumers_of_reductions

BMM, SLICE, VIEW, WHERE = (f"torch.aten.{name}" for name in ("bmm", "slice.Tensor", "view", "where.self"))
COLUMNS = ("torch.aten.select.int", "torch.aten.squeeze.dim")
# The operand that names it.
AXIS_OF_SLICE = {"torch.aten.select.int": 1, SLICE: 1, "torch.aten.split_with_sizes": 2}
ARITHMETIC = tuple(f"torch.aten.{name}.Tensor" for name in ("add", "sub", "mul", "div"))
RESAMPLINGS = ("torch.aten.upsample_", "torch.aten.grid_sampler")
FILLS = ("torch.aten.full", "torch.aten.full_like", "torch.aten.scalar_tensor")
SUMS = tuple(f"torch.aten.{name}" for name in ("sum", "mean", "prod", "var", "linalg_vector_norm", "native_layer_norm"))
# What makes an input, and a weight.
STORED = ("", "torch_c.from_builtin_tensor")


def seals_for(module: Any, ops: list[Any], recipe: str, backend: str) -> list[tuple[Callable[[Any], None], list[Any]]]:
    """Each with those of the module's `ops` that need it."""
    if recipe == "bare":
        return []
    packs, folds, consumers = backend == "cpu", foldable(ops), consumers_of_reductions(ops)
    with_bmm = [own for each in module.body.operations if packs and _has_bmm(own := list(mlir.walk(each)))]
    return [
        (seal_mask, [op for own in with_bmm for op in own if _is_mask_of_floats(op)]),
        (seal_scores, [op for own in with_bmm for op in own if _joins_matmul_and_slice(op)]),
        (seal_masked, _masked_matmuls(ops, consumers) if packs and recipe == "tuned" else []),
        (seal_row, [op for op in ops if packs and _is_dynamic_row(op)]),
        (seal_batches, list(dict.fromkeys(filter(None, map(multiplier_of, ops)))) if packs else []),
        (seal_table, [op for op in ops if op.name in LOOKUPS or op.name.startswith(RESAMPLINGS)]),
        (seal_cast, [op for op in ops if _steps_through_a_cast(op)]),
        (seal_only_row, [op for op in ops if _repeats_the_only_row(op)]),
        (seal_only_value, [op for op in ops if _pads_a_reshaped_value(op)]),
        (seal_summand, [op for op in ops if _adds_up(op) and op.operands[0] in folds]),
        (seal_reduction, consumers.read_in_two_ways),
    ]


def seal_table(op: Any) -> None:
    """In a lookup, a strided slice or a dynamic tensor's column does not compile, and a transposed one is wrong."""
    source = mlir.producer(table := op.operands[0])
    is_column = source and source.name in COLUMNS and None in mlir.tensor_parts(table)[0]
    origin = source and source.name == "torch.aten.permute" and mlir.producer(source.operands[0])
    if is_column or _is_strided(table) or (origin and origin.name.startswith("torch.aten.")):
        op.operands[0] = sealed(table)


def seal_cast(op: Any) -> None:
    """Fused with a dynamic slice with steps, a cast to a wider type gets a stack of no fixed size."""
    op.operands[0] = sealed(op.operands[0])


def seal_only_row(op: Any) -> None:
    """As `x[mask]` repeats it, for a mask of one value. Fused with a sum, it gets a stack of no fixed size."""
    seal_result(op)


def seal_only_value(op: Any) -> None:
    """Fused with a pad, a reshaped slice of one value loses its axes."""
    op.operands[0] = sealed(op.operands[0])


def seal_summand(op: Any) -> None:
    """Where it folds to a constant, that is added once for each vector, and not for each value."""
    op.operands[0] = sealed(op.operands[0])


def seal_reduction(op: Any) -> None:
    """Fused with an op that reads its result in two ways, each tile has only the part that the first way needs."""
    seal_result(op)


def seal_mask(op: Any) -> None:
    """Fused with a matmul, the bools behind a mask are packed as bytes and padded as bits, which fails."""
    seal_result(op)


def seal_masked(op: Any) -> None:
    """Fused with the matmul whose result it fills, a mask is loaded as another type than it has."""
    seal_result(op)


def seal_row(op: Any) -> None:
    """Tiled and then fused with what reads it, it keeps its padding."""
    seal_result(op)


def seal_batches(op: Any) -> None:
    """Where the rows of all batches fill as many tiles as each batch's padded rows do, they are packed unpadded."""
    for place, operand in enumerate(list(op.operands)):
        source = mlir.producer(operand)
        # A broadcast factor is sealed while it is small.
        reader, at = (source, 0) if source and source.name == "torch.aten.expand" else (op, place)
        factor = reader.operands[at]
        if mlir.is_tensor(factor) and _made_by(factor) not in STORED and pads_less_than_a_tile(op, factor):
            with ir.InsertionPoint(reader):
                reader.operands[at] = sealed(factor)


def seal_scores(op: Any) -> None:
    """Fused with a slice, such as relative positions' scores, a tiled matmul's whole result becomes one vector."""
    for place, operand in enumerate(list(op.operands)):
        if _made_by(operand) == BMM:
            op.operands[place] = sealed(operand)


def _adds_up(op: Any) -> bool:
    """But for a count that is only asked whether it is above zero."""
    if not op.name.startswith(SUMS):
        return False
    readers = [use.owner.operation for result in op.results for use in result.uses]
    return not (
        op.name.startswith("torch.aten.sum")
        and all(each.name == "torch.aten.gt.Scalar" and mlir.constant(each.operands[1]) == 0 for each in readers)
    )


def _has_bmm(ops: list[Any]) -> bool:
    return any(op.name == BMM for op in ops)


def _is_mask_of_floats(op: Any) -> bool:
    return op.name == WHERE and all(_made_by(each, ()) in FILLS for each in op.operands[1:])


def _masked_matmuls(ops: list[Any], consumers: Consumers) -> list[Any]:
    sides = (side for op in ops if op.name == WHERE for side in op.operands[1:])
    return list(filter(multiplier_of, dict.fromkeys(each for side in sides for each in consumers.routes.get(side, ()))))


def _is_dynamic_row(op: Any) -> bool:
    """A matmul that gives one row of a dynamic length."""
    if op.name not in ("torch.aten.mm", BMM):
        return False
    *rows, length = mlir.tensor_parts(op.result)[0]
    return set(rows) == {1} and length is None


def _steps_through_a_cast(op: Any) -> bool:
    if op.name != SLICE or mlir.constant(op.operands[4]) == 1 or None not in mlir.tensor_parts(op.result)[0]:
        return False
    return _made_by(op.operands[0], (VIEW, SLICE, "torch.aten.permute", *COLUMNS)) == "torch.aten._to_copy"


def _repeats_the_only_row(op: Any) -> bool:
    if op.name != "torch.aten.index_select":
        return False
    axis = mlir.constant(op.operands[1])
    return (mlir.tensor_parts(op.operands[0])[0][axis], mlir.tensor_parts(op.result)[0][axis]) == (1, None)


def _pads_a_reshaped_value(op: Any) -> bool:
    if op.name != "torch.aten.constant_pad_nd":
        return False
    source = mlir.producer(op.operands[0])
    return set(mlir.tensor_parts(op.operands[0])[0]) == {1} and bool(source) and source.name.startswith("torch.aten.")


def _is_strided(value: Any) -> bool:
    """Whether it is a slice with steps, a column, or a slice of a transposed tensor."""
    source = mlir.producer(value)
    if source and source.name == "torch.aten.copy":
        return _is_strided(source.operands[1])
    if source and source.name == "torch.prim.ListUnpack":
        source = mlir.producer(source.operands[0])
    if not source or source.name not in AXIS_OF_SLICE:
        return False
    axis = mlir.constant(source.operands[AXIS_OF_SLICE[source.name]]) % len(mlir.tensor_parts(source.operands[0])[0])
    is_column = set(mlir.tensor_parts(value)[0][axis:]) <= {1}
    has_steps = source.name == SLICE and mlir.constant(source.operands[4]) != 1
    is_transposed = _made_by(source.operands[0], ()) == "torch.aten.permute"
    return is_column or has_steps or is_transposed or _is_strided(source.operands[0])


def _made_by(value: Any, past: tuple[str, ...] = (VIEW,)) -> str:
    return getattr(mlir.producer_past(value, past), "name", "")


def _joins_matmul_and_slice(op: Any) -> bool:
    return op.name in ARITHMETIC and set(map(_made_by, op.operands[:2])) == {BMM, SLICE}
