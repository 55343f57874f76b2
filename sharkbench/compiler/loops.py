"""Gives IREE branches and loops in a form that it compiles rightly."""

from typing import Any

from iree.compiler import ir, passmanager

from sharkbench.compiler import mlir
from sharkbench.compiler.building import SizeArguments, append, builtin_type, create, invoke, to_builtin, with_sizes
from sharkbench.compiler.kernels.portable.stack import Stack
from sharkbench.ops import schemas

THE_MODELS, OURS = "func.func", "util.func"


def regions_to_blocks(module: Any, only_ours: bool) -> None:
    """Inside nested regions IREE frees tensors that are still needed, misses writes to globals, and loses sizes."""
    kinds = (OURS,) if only_ours else (OURS, THE_MODELS)
    for function in [each.operation for each in module.body.operations if each.operation.name in kinds]:
        if any(op.name in ("torch.prim.If", "torch.prim.Loop", "scf.for") for op in mlir.walk(function)):
            if function.name == THE_MODELS:
                passmanager.PassManager.parse("func.func(convert-torch-to-scf)").run(function)
            for loop in [op for op in mlir.walk(function) if op.name == "scf.while"]:
                with loop.location:
                    _widen_condition(loop)
            passmanager.PassManager.parse(f"{function.name}(convert-scf-to-cf)").run(function)


def _widen_condition(loop: Any) -> None:
    """At a jump, IREE's register allocator may write a number of 64 bits over one of 32 that it has yet to move."""
    wide, (test, body) = ir.IntegerType.get_signless(64), (region.blocks[0] for region in loop.regions)
    for op in (loop, list(body.operations)[-1].operation):
        with ir.InsertionPoint(op):
            op.operands[0] = create("util.optimization_barrier", wide, create("arith.extui", wide, op.operands[0]))
    condition = test.arguments[0]
    uses, bit = list(condition.uses), condition.type
    condition.set_type(wide)
    with ir.InsertionPoint.at_block_begin(test):
        narrow = create("arith.trunci", bit, create("util.optimization_barrier", wide, condition))
    for use in uses:
        use.owner.operands[use.operand_number] = narrow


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
