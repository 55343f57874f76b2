"""Finds the tensors that IREE might fold to one number once it has fused their ops, such as `x ** 0` or `i * 0 + 2`."""

from typing import Any

from sharkbench.compiler import mlir
from sharkbench.compiler.fusions import NEVER_FUSED
from sharkbench.ops.schemas import Elementwise

VIEWS = ("expand", "permute", "select.int", "slice.Tensor", "squeeze.dim", "unsqueeze", "view")
# Any other op on integers or bools may have an identity, such as `i % 1` or `i == i`.
MOVES = tuple(f"torch.aten.{name}" for name in (*VIEWS, "_to_copy", "clone", "logical_not"))
LOOKUPS = tuple(f"torch.aten.{name}" for name in ("flip", "gather", "index.Tensor", "index_select"))


def foldable(ops: list[Any]) -> set[Any]:
    """It errs towards too many. The `ops` are in program order."""
    found: set[Any] = set()
    for op in ops:
        if _may_fold(op, found):
            found.update(op.results)
    return found


def _may_fold(op: Any, found: set[Any]) -> bool:
    name, tensors = mlir.op_name(op), [each for each in op.operands if mlir.is_tensor(each)]
    folds = [each in found for each in tensors]
    if name == mlir.NAMED_OP_PREFIX + Elementwise.op_name:
        return any(folds) or not _are_floats(tensors)
    if not name.startswith(("torch.aten.", "torch.prims.", "torch.vtensor.literal")) or name in NEVER_FUSED:
        return False
    if name == "torch.aten.where.self":
        return sum(folds) > 1
    if name == "torch.aten.copy":
        return folds[1]
    if name in (*LOOKUPS, "torch.aten.embedding"):
        return folds[0]
    if name.endswith("_like"):
        return True
    # IREE keeps NaN and signed zeros, so arithmetic on floats has no such identities.
    return all(folds) or not (name in MOVES or _are_floats(tensors))


def _are_floats(tensors: list[Any]) -> bool:
    return all(not mlir.tensor_parts(each)[1].startswith("i") for each in tensors)
