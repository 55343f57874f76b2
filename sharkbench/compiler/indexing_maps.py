"""Follows each reduction's result through the elementwise ops, reshapes and transposes that IREE may fuse with it."""

from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from sharkbench.compiler import mlir
from sharkbench.ops.schemas import Elementwise

REDUCTIONS = {
    "_adaptive_avg_pool2d", "_log_softmax", "_softmax", "addmm", "amax", "amin", "argmax", "argmin", "avg_pool2d",
    "bmm", "convolution", "cumsum", "linalg_vector_norm", "max", "max_pool2d_with_indices", "mean", "min", "mm",
    "native_group_norm", "native_layer_norm", "prod", "sum", "var", "var_mean",
}  # fmt: skip
RESHAPES = {"squeeze", "unsqueeze", "view"}
# What these read is not fused with them.
OPAQUE = {"cat", "gather", "index", "index_select", "select", "slice"}
# The reshapes and transposes between a reduction and a value.
Route = tuple[Any, ...]


@dataclass(frozen=True)
class Consumers:
    """`routes` has, for each value, the reductions that reach it.

    One op reads each of `read_in_two_ways` by two routes, as in `norms[:, None] + norms[None, :]`.
    """

    routes: dict[Any, dict[Any, Route]]
    read_in_two_ways: list[Any]


def consumers_of_reductions(ops: list[Any]) -> Consumers:
    """It errs towards too many. The `ops` are in program order."""
    routes: dict[Any, dict[Any, Route]] = {}
    found: dict[Any, None] = {}
    for op in ops:
        name = mlir.op_name(op)
        is_kernel = name.startswith(mlir.NAMED_OP_PREFIX) and name != mlir.NAMED_OP_PREFIX + Elementwise.op_name
        kind = name.split(".")[2] if name.startswith(("torch.aten.", "torch.prims.", mlir.NAMED_OP_PREFIX)) else ""
        if is_kernel or kind in REDUCTIONS:
            routes |= {result: {op: ()} for result in op.results}
        elif kind and kind not in OPAQUE and len(op.results) == 1 and mlir.is_tensor(op.result):
            own: dict[Any, Route] = {}
            for reduction, route in (each for operand in op.operands for each in routes.get(operand, {}).items()):
                if own.setdefault(reduction, route) != route:
                    found[reduction] = None
            step = _step(op, kind)
            routes[op.result] = {reduction: route + step for reduction, route in own.items()}
    return Consumers(routes, list(found))


def _step(op: Any, kind: str) -> Route:
    if kind == "permute":
        return (("permute", mlir.constant(op.operands[1])),)
    if kind not in RESHAPES:
        return ()
    # Broadcasting aligns the last axes, so leading ones change nothing.
    before, after = (
        tuple(dropwhile(lambda size: size == 1, mlir.tensor_parts(each)[0])) for each in (op.operands[0], op.result)
    )
    return (("reshape", after),) * (before != after)
