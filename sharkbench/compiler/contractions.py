"""Finds the ops that IREE takes for matmuls, and so packs into tiles on a CPU."""

from itertools import combinations
from typing import Any

from sharkbench.compiler import mlir

MATMULS = tuple(f"torch.aten.{name}" for name in ("mm", "addmm", "bmm"))
SUMS = tuple(f"torch.aten.{name}" for name in ("sum", "sum.dim_IntList", "mean", "mean.dim"))
LAYOUTS = tuple(f"torch.aten.{name}" for name in ("view", "permute", "squeeze.dim", "unsqueeze", "clone"))
TILE_SIZES = (4, 8, 16)


def multiplier_of(op: Any) -> Any:
    """The op whose operands are the factors, or None. A sum of products counts, as a matrix times a vector is one."""
    if op.name in MATMULS:
        return op
    source = mlir.producer_past(op.operands[0], LAYOUTS) if op.name in SUMS else None
    return source if source and source.name == "torch.aten.mul.Tensor" else None


def pads_less_than_a_tile(multiplier: Any, factor: Any) -> bool:
    """Whether the padding of a factor's rows, in all its batches together, may be some but less than a tile."""
    sizes = mlir.tensor_parts(factor)[0]
    if multiplier.name in MATMULS:
        pairs = [(sizes[0], rows) for rows in sizes[1:] if len(sizes) == 3]
    else:
        pairs = list(combinations(sizes, 2))
    pairs = [(batch, rows) for batch, rows in pairs if batch not in (None, 1) and rows not in (None, 1)]
    return any(0 < batch * (-rows % tile) < tile for batch, rows in pairs for tile in TILE_SIZES)
