"""Gives the dispatches of a dynamic Program the sizes of one call, by constant folding in IREE's flow dialect."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from iree.compiler import ir, passmanager

from sharkbench.compiler import mlir
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.sizes import Dynamic, TensorType

ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "divui": operator.floordiv,
    "remui": operator.mod, "minsi": min, "maxsi": max,
}  # fmt: skip
# These pass on their operands, and keep them from being folded.
HINTS = ("util.assume.int", "iree_tensor_ext.dispatch.workload.ordinal")


@dataclass(frozen=True)
class SizedCall:
    """One call of a dispatch. `sizes` are by the position of their operand, and `read` and `written` are bytes."""

    name: str
    sizes: dict[int, int]
    read: list[int]
    written: list[int]


def sized_calls(function: Any, shapes: list[tuple[int, ...]]) -> Iterator[SizedCall]:
    """`shapes` are of the function's inputs. A size that depends on their values counts as 1."""
    arguments = list(function.regions[0].blocks[0].arguments)
    for op in list(mlir.walk(function)):
        if op.name == "hal.buffer_view.dim":
            _fix(op.result, shapes[arguments.index(op.operands[0])][op.attributes["index"].value], function)
    _fold(function)
    for op in (op for op in mlir.walk(function) if op.name == "flow.dispatch"):
        view = op.opview
        sizes = {place: _number(each) for place, each in enumerate(view.arguments) if str(each.type) == "index"}
        read, written = _bytes(view.arguments, view.argument_dims), _bytes(op.results, view.result_dims)
        yield SizedCall(op.attributes["entry_points"][0].value[-1], sizes, read, written)


def sized_kernel(kernel: Kernel, call: SizedCall) -> Kernel:
    def sized(value: Any) -> Any:
        if isinstance(value, Dynamic):
            operands = sized(value.operands)
            return call.sizes[operands[0]] if value.op == "argument" else ARITHMETIC[value.op](*operands)
        if isinstance(value, (Kernel, TensorType)):
            return replace(value, **{each.name: sized(getattr(value, each.name)) for each in fields(value)})
        return tuple(map(sized, value)) if isinstance(value, tuple) else value

    return sized(kernel)


def sized_function(function: Any, call: SizedCall) -> Any:
    """A copy of a dispatch's function, whose ops have static shapes."""
    copy = function.clone(ip=ir.InsertionPoint(function)).operation
    copy.attributes["sym_name"] = ir.StringAttr.get(f"{call.name}_{len(function.block.operations)}")
    for place, size in call.sizes.items():
        _fix(copy.regions[0].blocks[0].arguments[place], size, copy)
    _fold(copy)
    return copy


def _fix(value: Any, size: int, function: Any) -> None:
    with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]), function.location:
        attributes = {"value": ir.IntegerAttr.get(value.type, size)}
        value.replace_all_uses_with(ir.Operation.create("arith.constant", [value.type], attributes=attributes).result)


def _fold(function: Any) -> None:
    for op in [op for op in mlir.walk(function) if op.name in HINTS]:
        for result, operand in zip(op.results, op.operands, strict=True):
            result.replace_all_uses_with(operand)
        op.erase()
    passmanager.PassManager.parse("any(canonicalize)").run(function)


def _number(value: Any) -> int:
    op = mlir.producer(value)
    return op.attributes["value"].value if op and op.name == "arith.constant" else 1


def _bytes(values: Any, dynamic_sizes: Any) -> list[int]:
    known = map(_number, dynamic_sizes)
    return [
        math.prod(size if size >= 0 else next(known) for size in each.type.shape)
        * getattr(each.type.element_type, "width", 64)
        // 8
        for each in values
        if isinstance(each.type, ir.RankedTensorType)
    ]
