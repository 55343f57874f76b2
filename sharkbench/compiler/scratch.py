"""Lets a training step work in scratch memory that outlasts the call.

IREE allocates anything beyond 64 MiB afresh, and faulting a step's activations in again takes a third of its time.
"""

import math
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.building import append, builtin_type, create, invoke, to_builtin
from sharkbench.core.training import DROPOUT_STEP, STEP, USE_SCRATCH

# For each element of a tensor: itself, a packed copy, and their padding.
BYTES_EACH, ALIGNMENT = 8, 1 << 16
VIEWS = tuple(f"torch.aten.{name}" for name in ("view", "permute", "expand", "unsqueeze"))
# Where no buffer is lent, as under IREE's own tools, the first call reserves more than any can need.
FUNCTIONS = """
util.global private mutable @scratch : !hal.buffer
util.func public @{lend}(%buffer: !hal.buffer) {{
  util.global.store %buffer, @scratch : !hal.buffer
  util.return
}}
util.func private @scratch.load() -> !hal.buffer {{
  %lent = util.global.load @scratch : !hal.buffer
  %null = util.null : !hal.buffer
  %is_missing = util.cmp.eq %lent, %null : !hal.buffer
  %buffer = scf.if %is_missing -> !hal.buffer {{
    %first = arith.constant 0 : index
    %size = arith.constant {size} : index
    %any_queue = arith.constant -1 : i64
    %type = hal.memory_type<"DeviceLocal"> : i32
    %usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32
    %device = hal.devices.get %first : !hal.device
    %allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator
    %own = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%any_queue) type(%type) usage(%usage)
      : !hal.buffer{{%size}}
    util.global.store %own, @scratch : !hal.buffer
    scf.yield %own : !hal.buffer
  }} else {{
    scf.yield %lent : !hal.buffer
  }}
  util.return %buffer : !hal.buffer
}}
"""


def keep_scratch(module: Any) -> bool:
    """Gives whether it could."""
    functions = [each.operation for each in module.body.operations if each.operation.name == "func.func"]
    steps = [each for each in functions if each.attributes["sym_name"].value in (STEP, DROPOUT_STEP)]
    # IREE must know the size beforehand.
    if not steps or not all(_is_fixed(op) for each in steps for op in mlir.walk(each)):
        return False
    append(module, FUNCTIONS.format(lend=USE_SCRATCH, size=max(map(_most_bytes, steps))))
    for step in steps:
        first, *_, last = (each.operation for each in step.regions[0].blocks[0].operations)
        with ir.InsertionPoint(first):
            buffer = invoke("scratch.load", [], ir.Type.parse("!hal.buffer"))
        with ir.InsertionPoint(last):
            loss, counts = last.operands[0], ir.DenseI32ArrayAttr.get([1, 0, 1])
            marked = create(
                "hal.tensor.transients", builtin_type(loss), to_builtin(loss), buffer, operandSegmentSizes=counts
            )
            last.operands[0] = create("torch_c.from_builtin_tensor", loss.type, marked)
    return True


def _is_fixed(op: Any) -> bool:
    return not op.regions and not any(None in mlir.tensor_parts(each)[0] for each in op.results if mlir.is_tensor(each))


def _most_bytes(function: Any) -> int:
    tensors = (
        each for op in mlir.walk(function) if op.name not in VIEWS for each in op.results if mlir.is_tensor(each)
    )
    return sum(BYTES_EACH * math.prod(mlir.tensor_parts(each)[0]) + ALIGNMENT for each in tensors)
