"""Replaces a Program's named ops with calls of kernels for one target, and says which weights to pack."""

import math
from collections import Counter
from dataclasses import dataclass, fields, replace
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.kernels import kernels_for
from sharkbench.compiler.kernels.emitter import tensor_type
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.lookup import Lookup
from sharkbench.compiler.kernels.portable.layers import Seal
from sharkbench.compiler.kernels.refusal import refusal
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import Dynamic
from sharkbench.compiler.packing import Packing
from sharkbench.core.archive import SCOPE
from sharkbench.ops.indices import REFUSE_INDEX

SPIRV_BACKENDS = ("vulkan", "metal")
STATEFUL_OPS = ("read_cache", "update_cache", "copy_cache_rows")
# Reached through functions, since the conversion from the torch dialect refuses a store.
STATE = """
util.global private mutable @"{name}" = dense<0.0> : {type}
util.func private @"{name}.load"() -> {type} {{
  %state = util.global.load @"{name}" : {type}
  util.return %state : {type}
}}
util.func private @"{name}.store"(%state: {type}) -> {type} {{
  util.global.store %state, @"{name}" : {type}
  util.return %state : {type}
}}
"""
WEIGHT_TYPES = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "f64": "fp64", "i8": "int8"}


@dataclass(frozen=True)
class Bound:
    """`packed` maps each packed weight's name to the plain weight that it is made from, and how.

    `weight_bytes` is by the type that they are stored in.
    """

    mlir: str
    plain: list[str]
    packed: dict[str, tuple[str, Packing]]
    kernels: dict[str, Kernel]
    weight_bytes: dict[str, int]


def bind_kernels(text: str, schedule: Schedule, recipe: str, backend: str = "cpu") -> Bound:
    with ir.Context(), ir.Location.unknown():
        binder = _Binder(ir.Module.parse(text), schedule, kernels_for(recipe, backend))
        ops = list(mlir.walk(binder.module.operation))
        named = [op for op in ops if mlir.op_name(op).startswith(mlir.NAMED_OP_PREFIX)]
        lookups = [op for op in ops if op.name == "torch.aten.embedding"]
        views = [op for op in ops if op.name == "torch.aten.view" and None in mlir.tensor_parts(op.result)[0]]
        pads = [op for op in ops if op.name == "torch.aten.constant_pad_nd"]
        for op in pads if recipe == "tuned" and backend in SPIRV_BACKENDS else ():
            binder.seal_padded(op)
        for op in named:
            binder.bind_named_op(op)
        for op in lookups:
            binder.bind_lookup(op)
        for op in views if recipe == "tuned" else ():
            binder.bind_dynamic_view(op)
        plain = binder.drop_unused_weights()
        kernels = {name: kernel for kernel, name in binder.names.items()}
        bound = binder.module.operation.get_asm(enable_debug_info=True)
        return Bound(bound, plain, binder.packed, kernels, binder.weight_bytes())


class _Binder:
    def __init__(self, module: Any, schedule: Schedule, kernels: dict[str, Any]) -> None:
        self.module, self.schedule, self.kernels = module, schedule, kernels
        self.state: set[str] = set()
        self.packed: dict[str, tuple[str, Packing]] = {}
        self.names: dict[Kernel, str] = {}

    def bind_named_op(self, op: Any) -> None:
        kind = mlir.op_name(op).removeprefix(mlir.NAMED_OP_PREFIX)
        if kind in STATEFUL_OPS:
            self._bind_stateful(op, kind)
            return
        if kind == REFUSE_INDEX:
            self._bind_refusal(op)
            return
        sizes, cls = _Sizes(op), self.kernels[kind]
        names = [each.name for each in fields(cls) if each.init and not each.kw_only]
        named = zip(names, (op.result, *op.operands), strict=False)
        tensors = {name: value for name, value in named if mlir.is_tensor(value)}
        kernel = cls(
            mlir.tensor_parts(op.result)[0],
            *map(sizes.describe, op.operands),
            tensors=tuple((name, mlir.tensor_parts(value)[1]) for name, value in tensors.items()),
        )
        if None in kernel.result:
            kernel = replace(kernel, result=kernel.dynamic_result())
        self._call(op, kernel, kind, sizes, list(tensors.values())[1:])

    def bind_lookup(self, op: Any) -> None:
        table, ids, *_ = op.operands
        packings = [packing for plain, packing in self.packed.values() if plain == mlir.weight_name(table)]
        if packings:
            sizes = _Sizes(op)
            kernel = Lookup((*sizes.describe(ids), packings[0].shape[1]), mlir.tensor_parts(ids)[1], packings[0])
            self._call(op, kernel, "lookup", sizes, [ids, table])

    def bind_dynamic_view(self, op: Any) -> None:
        """IREE guesses which dynamic axes a view joins or splits, and a wrong guess gives wrong numbers."""
        before, after = _Sizes(op), _Sizes(op)
        before.describe(op.operands[0])
        if (
            tuple(size if isinstance(size, int) else None for size in after.describe(op.operands[1]))
            == mlir.tensor_parts(op.result)[0]
        ):
            counts = ir.DenseI32ArrayAttr.get([1, len(before.values), len(after.values)])
            with ir.InsertionPoint(op), op.location:
                operands = [_to_builtin(op.operands[0]), *before.values, *after.values]
                reshape = ir.Operation.create(
                    "flow.tensor.reshape", [_builtin_type(op.result)], operands, {"operandSegmentSizes": counts}
                )
                _replace(op, reshape.result)

    def seal_padded(self, op: Any) -> None:
        """Fused with what it pads, a pad of the last axis may store whole vectors at the wrong place."""
        tensor, sizes = op.operands[0], _Sizes(op)
        shape, element = mlir.tensor_parts(tensor)
        if len(shape) > 1 and sizes.describe(op.operands[1])[0]:
            shape, tensors = sizes.describe(tensor), (("x", element), ("result", element))
            kernel = self._function(Seal(shape, shape, tensors=tensors, size_count=len(sizes.values)), "seal")
            with ir.InsertionPoint(op), op.location:
                sealed = _invoke(kernel, [*sizes.values, _to_builtin(tensor)], _builtin_type(tensor))
                op.operands[0] = ir.Operation.create("torch_c.from_builtin_tensor", [tensor.type], [sealed]).result

    def drop_unused_weights(self) -> list[str]:
        """Returns the plain weights that are still read."""
        for name in ("torch_c.from_builtin_tensor", "util.global.load"):
            for op in [op for op in mlir.walk(self.module.operation) if op.name == name]:
                if not list(op.result.uses):
                    op.erase()
        ops = list(mlir.walk(self.module.operation))
        loaded = {op.attributes["global"].value for op in ops if op.name == "util.global.load"}
        for op in [op for op in ops if op.name == "util.global"]:
            if op.attributes["sym_name"].value not in loaded:
                op.erase()
        return sorted(loaded - self.packed.keys() - self.state)

    def weight_bytes(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for op in (each.operation for each in self.module.body.operations):
            if op.name == "util.global" and op.attributes["sym_name"].value not in self.state:
                type_, packed = op.attributes["type"].value, self.packed.get(op.attributes["sym_name"].value)
                if name := WEIGHT_TYPES.get(packed[1].element if packed else str(type_.element_type)):
                    sizes[name] += math.prod(type_.shape) * type_.element_type.width // 8
        return dict(sizes.most_common())

    def _bind_stateful(self, op: Any, kind: str) -> None:
        """The state is a mutable global. A kernel gets it as its last operand, and changes it in place."""
        *tensors, name, shape = op.operands
        name, shape = f"state.{mlir.constant(name)}", mlir.constant(shape)
        type_ = ir.Type.parse(tensor_type(shape))
        if name not in self.state:
            self.state.add(name)
            self._append(STATE.format(name=name, type=type_))
        with ir.InsertionPoint(op), op.location:
            state = _invoke(f"{name}.load", [], type_)
            if kind != "read_cache":
                kernel = self._function(self.kernels[kind](shape, *map(_Sizes(op).describe, tensors)), kind)
                state = _invoke(f"{name}.store", [_invoke(kernel, [*map(_to_builtin, tensors), state], type_)], type_)
            _replace(op, _to_builtin(tensors[0]) if kind == "copy_cache_rows" else state)

    def _bind_refusal(self, op: Any) -> None:
        number, messages = op.operands
        name = f"{REFUSE_INDEX}_{len(self.module.body.operations)}"
        self._append(refusal(name, mlir.constant(messages).splitlines()))
        with ir.InsertionPoint(op), op.location:
            _replace(op, _invoke(name, [_to_builtin(number)], _builtin_type(number)))

    def _function(self, kernel: Kernel, kind: str) -> str:
        if kernel not in self.names:
            shape = "x".join(str(size) if isinstance(size, int) else "D" for size in kernel.result)
            self.names[kernel] = f"{kind}_{shape}_{len(self.names)}"
            self._append(kernel.emit(self.names[kernel], self.schedule))
        return self.names[kernel]

    def _call(self, op: Any, kernel: Kernel, kind: str, sizes: "_Sizes", tensors: list[Any]) -> None:
        kernel = replace(kernel, size_count=len(sizes.values))
        packing = kernel.packing(self.schedule)
        with ir.InsertionPoint(op), op.location:
            arguments = [
                self._load_packed(value, packing) if packing and position == 1 else _to_builtin(value)
                for position, value in enumerate(tensors)
            ]
            _replace(op, self._dispatch(kernel, kind, sizes, arguments, _builtin_type(op.result)))

    def _dispatch(self, kernel: Kernel, kind: str, sizes: "_Sizes", arguments: list[Any], result_type: Any) -> Any:
        def run_first(helper: Kernel) -> Any:
            type_ = ir.Type.parse(tensor_type(helper.result, helper.elements["result"]))
            return self._dispatch(helper, type(helper).__name__.lower(), sizes, arguments[:1], type_)

        if survey := kernel.survey(self.schedule):
            arguments = [*arguments, run_first(survey)]
        if before := kernel.preparation(self.schedule):
            arguments = [run_first(before), *arguments[1:]]
        return _invoke(self._function(kernel, kind), sizes.values + arguments, result_type)

    def _load_packed(self, weight: Any, packing: Packing) -> Any:
        plain_name = str(mlir.weight_name(weight))
        name, type_ = (
            f"{plain_name}.packed{packing.groups}x{packing.columns}",
            tensor_type(packing.packed_shape, packing.packed_element),
        )
        if name not in self.packed:
            self.packed[name] = (plain_name, packing)
            self._append(f'util.global private @"{name}" = #flow.parameter.named<"{SCOPE}"::"{name}"> : {type_}')
        attributes = {"global": ir.FlatSymbolRefAttr.get(name)}
        return ir.Operation.create("util.global.load", [ir.Type.parse(type_)], attributes=attributes).result

    def _append(self, text: str) -> None:
        parsed = ir.Module.parse(text)
        for op in list(parsed.body.operations):
            if op.operation.name == "util.global":  # The compiler must meet one before any store to it.
                op.move_before(self.module.body.operations[0])
            else:
                self.module.body.append(op)


class _Sizes:
    """Describes an op's operands, and gathers the dynamic sizes among them as arguments for its kernel."""

    def __init__(self, op: Any) -> None:
        self._op = op
        self.values: list[Any] = []

    def describe(self, value: Any) -> Any:
        with ir.InsertionPoint(self._op), self._op.location:
            if not mlir.is_tensor(value):
                return mlir.constant(value, self._number)
            shape = mlir.tensor_parts(value)[0]
            return tuple(self._axis(value, axis) if size is None else size for axis, size in enumerate(shape))

    def _axis(self, tensor: Any, axis: int) -> Dynamic:
        index = ir.IndexType.get()
        number = ir.Operation.create("arith.constant", [index], attributes={"value": ir.IntegerAttr.get(index, axis)})
        return self._argument("tensor.dim", _to_builtin(tensor), number.result)

    def _number(self, value: Any) -> Dynamic:
        integer = ir.Operation.create("torch_c.to_i64", [ir.IntegerType.get_signless(64)], [value])
        return self._argument("arith.index_cast", integer.result)

    def _argument(self, op: str, *operands: Any) -> Dynamic:
        self.values.append(ir.Operation.create(op, [ir.IndexType.get()], list(operands)).result)
        return Dynamic.argument(len(self.values) - 1)


def _invoke(function: str, arguments: list[Any], result_type: Any) -> Any:
    callee = {"callee": ir.FlatSymbolRefAttr.get(function)}
    return ir.Operation.create("util.call", [result_type], arguments, callee).result


def _replace(op: Any, builtin: Any) -> None:
    result = ir.Operation.create("torch_c.from_builtin_tensor", [op.result.type], [builtin]).result
    op.result.replace_all_uses_with(result)
    op.erase()


def _builtin_type(value: Any) -> Any:
    return ir.Type.parse(tensor_type(*mlir.tensor_parts(value)))


def _to_builtin(value: Any) -> Any:
    return ir.Operation.create("torch_c.to_builtin_tensor", [_builtin_type(value)], [value]).result
