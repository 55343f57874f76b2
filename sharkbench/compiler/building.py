"""Adds ops to a Program's MLIR, where the insertion point is."""

from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.kernels.sizes import Dynamic, tensor_type


class SizeArguments:
    """Describes an op's operands, and gathers the dynamic sizes among them as arguments for its kernel."""

    def __init__(self) -> None:
        self.values: list[Any] = []

    def describe(self, value: Any) -> Any:
        if not mlir.is_tensor(value):
            return mlir.constant(value, self._number)
        shape = mlir.tensor_parts(value)[0]
        return tuple(self._axis(value, axis) if size is None else size for axis, size in enumerate(shape))

    def _axis(self, tensor: Any, axis: int) -> Dynamic:
        number = create("arith.constant", ir.IndexType.get(), value=ir.IntegerAttr.get(ir.IndexType.get(), axis))
        return self._argument("tensor.dim", to_builtin(tensor), number)

    def _number(self, value: Any) -> Dynamic:
        return self._argument("arith.index_cast", create("torch_c.to_i64", ir.IntegerType.get_signless(64), value))

    def _argument(self, op: str, *operands: Any) -> Dynamic:
        self.values.append(create(op, ir.IndexType.get(), *operands))
        return Dynamic("argument", (len(self.values) - 1,))


def create(op: str, result_type: Any, *operands: Any, **attributes: Any) -> Any:
    return ir.Operation.create(op, [result_type], list(operands), attributes).result


def invoke(function: str, arguments: list[Any], result_type: Any) -> Any:
    return invoke_for_all(function, arguments, [result_type])[0]


def invoke_for_all(function: str, arguments: list[Any], result_types: list[Any]) -> list[Any]:
    return list(
        ir.Operation.create(
            "util.call", result_types, arguments, {"callee": ir.FlatSymbolRefAttr.get(function)}
        ).results
    )


def sealed(tensor: Any) -> Any:
    """The same torch value, which IREE cannot fuse with what made it."""
    (sizes := SizeArguments()).describe(tensor)
    barrier = create("util.optimization_barrier", builtin_type(tensor), to_builtin(tensor))
    return create("torch_c.from_builtin_tensor", tensor.type, with_sizes(barrier, sizes.values))


def seal_result(op: Any) -> None:
    for result in op.results:
        if uses := list(result.uses):
            with ir.InsertionPoint.after(op):
                value = sealed(result)
            for use in uses:
                use.owner.operands[use.operand_number] = value


def replace_op(op: Any, *builtins: Any) -> None:
    for result, builtin in zip(op.results, builtins, strict=True):
        result.replace_all_uses_with(create("torch_c.from_builtin_tensor", result.type, builtin))
    op.erase()


def builtin_type(value: Any) -> Any:
    return ir.Type.parse(tensor_type(*mlir.tensor_parts(value)))


def to_builtin(value: Any) -> Any:
    return create("torch_c.to_builtin_tensor", builtin_type(value), value) if mlir.is_tensor(value) else value


def with_sizes(tensor: Any, sizes: list[Any]) -> Any:
    """For a tensor whose dynamic sizes IREE cannot trace."""
    return create("flow.tensor.tie_shape", tensor.type, tensor, *sizes) if sizes else tensor


def append(module: Any, text: str, *, initialise_first: bool = False) -> None:
    """Globals go first, since the compiler must meet one before any store to it. Initialisers run in their order."""
    parsed, first = ir.Module.parse(text), module.body.operations[0]
    for op in list(parsed.body.operations):
        if op.operation.name == "util.global" or (initialise_first and op.operation.name == "util.initializer"):
            op.move_before(first)
        else:
            module.body.append(op)
