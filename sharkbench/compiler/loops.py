"""Gives IREE branches and loops in a form that it compiles rightly."""

from typing import Any

from iree.compiler import ir, passmanager

from sharkbench.compiler import mlir
from sharkbench.compiler.building import SizeArguments, append, builtin_type, create, invoke, to_builtin, with_sizes
from sharkbench.compiler.kernels.portable.stack import Stack
from sharkbench.ops import schemas

TO_BLOCKS = "builtin.module(func.func(convert-torch-to-scf,convert-scf-to-cf),util.func(convert-scf-to-cf))"


def regions_to_blocks(module: Any) -> None:
    """Inside nested regions IREE frees tensors that are still needed, misses writes to globals, and loses sizes."""
    functions = (each.operation for each in module.body.operations if each.operation.name in ("func.func", "util.func"))
    if any(op.name in ("torch.prim.If", "torch.prim.Loop", "scf.for") for each in functions for op in mlir.walk(each)):
        passmanager.PassManager.parse(TO_BLOCKS).run(module.operation)


def keep_invariants(module: Any) -> None:
    """IREE writes in place to a tensor that has no other use, even if the next round of a loop reads it again."""
    for loop in [op for op in mlir.walk(module.operation) if op.name == "torch.prim.Loop"]:
        inside = list(mlir.walk(loop))
        blocks = (block for op in (loop, *inside) for region in op.regions for block in region.blocks)
        own = {*(each for op in inside for each in op.results), *(each for block in blocks for each in block.arguments)}
        read = dict.fromkeys(each for op in inside for each in op.operands if each not in own and mlir.is_tensor(each))
        with ir.InsertionPoint.after(loop), loop.location:
            for value in (each for each in read if not mlir.weight_name(each)):
                create("util.optimization_barrier", builtin_type(value), to_builtin(value))


def bind_stacks(module: Any) -> None:
    name = mlir.NAMED_OP_PREFIX + schemas.StackRow.op_name
    for number, write in enumerate([op for op in mlir.walk(module.operation) if mlir.op_name(op) == name]):
        with write.location:
            _bind_stack(module, f"stack{number}", write)


def _bind_stack(module: Any, symbol: str, write: Any) -> None:
    (carried, row, place), loop, sizes = write.operands, write.parent, SizeArguments()
    position = ir.BlockArgument(carried).arg_number - 1
    with ir.InsertionPoint(loop):
        append(
            module, Stack(symbol, sizes.describe(loop.operands[2 + position]), mlir.tensor_parts(row)[1]).functions()
        )
        _call(f"{symbol}.begin", sizes.values)
    with ir.InsertionPoint(write):
        sizes.describe(place)
        _call(f"{symbol}.put", [*sizes.values, to_builtin(row)])
    write.result.replace_all_uses_with(carried)
    write.erase()
    with ir.InsertionPoint.after(loop):
        result = loop.results[position]
        whole = with_sizes(invoke(f"{symbol}.whole", sizes.values[:-1], builtin_type(result)), sizes.values[:-1])
        result.replace_all_uses_with(create("torch_c.from_builtin_tensor", result.type, whole))


def _call(function: str, arguments: list[Any]) -> None:
    ir.Operation.create("util.call", [], arguments, {"callee": ir.FlatSymbolRefAttr.get(function)})
