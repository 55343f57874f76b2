"""Keeps a chain of ops from becoming a dispatch of more buffers than IREE's runtime can bind."""

from typing import Any

from sharkbench.compiler import mlir
from sharkbench.compiler.building import seal_result

# The runtime's limit is 32, and two chains may meet in one op.
MAX_BUFFERS = 14
NEVER_FUSED = tuple(f"torch.aten.{name}" for name in ("mm", "bmm", "addmm", "convolution", "cat"))


def limit_fusions(module: Any) -> None:
    """Each weight and input is a buffer of its own, and IREE fuses any number, as in a sum of 32 codebooks' rows."""
    reads: dict[Any, set[Any]] = {}
    for op in list(mlir.walk(module.operation)):
        is_fused = op.name.startswith("torch.aten.") and op.name not in NEVER_FUSED
        if not (is_fused and len(op.results) == 1 and mlir.is_tensor(op.result)):
            continue
        own = {buffer for each in op.operands for buffer in reads.get(each) or _buffers_of(each)}
        if len(own) > MAX_BUFFERS:
            with op.location:
                seal_result(op)
        elif len(list(op.result.uses)) == 1:
            reads[op.result] = own


def _buffers_of(value: Any) -> list[Any]:
    """A weight, an input, or a sealed result. IREE holds all other values in one buffer."""
    producer = mlir.producer(value)
    return [value] * (mlir.is_tensor(value) and (producer is None or producer.name == "torch_c.from_builtin_tensor"))
