"""Replaces a Program's named ops with calls of kernels for one target, and says which weights to pack."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.kernels import KERNELS, STOCK_KERNELS
from sharkbench.compiler.kernels.emitter import tensor_type
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.lookup import Lookup
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.packing import Packing
from sharkbench.core.archive import SCOPE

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
FLOAT_NAMES = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "f64": "fp64"}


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


def bind_kernels(text: str, schedule: Schedule, recipe: str) -> Bound:
    with ir.Context(), ir.Location.unknown():
        binder = _Binder(ir.Module.parse(text), schedule, STOCK_KERNELS if recipe == "stock" else KERNELS)
        ops = list(mlir.walk(binder.module.operation))
        named = [op for op in ops if mlir.op_name(op).startswith(mlir.NAMED_OP_PREFIX)]
        lookups = [op for op in ops if op.name == "torch.aten.embedding"]
        for op in named:
            binder.bind_named_op(op)
        for op in lookups:
            binder.bind_lookup(op)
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
        kernel = self.kernels[kind](*map(_described, (op.result, *op.operands)))
        if kernel.packing(self.schedule):
            kernel = replace(kernel, element=mlir.tensor_parts(op.operands[1])[1])
        self._call(op, kernel, kind, [value for value in op.operands if mlir.is_tensor(value)])

    def bind_lookup(self, op: Any) -> None:
        table, ids, *_ = op.operands
        packings = [packing for plain, packing in self.packed.values() if plain == mlir.weight_name(table)]
        if packings and "?" not in str(ids.type):
            kernel = Lookup(mlir.tensor_parts(op.result)[0], mlir.tensor_parts(ids)[1], packings[0])
            self._call(op, kernel, "lookup", [ids, table])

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
                type_ = op.attributes["type"].value
                if name := FLOAT_NAMES.get(str(type_.element_type)):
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
                kernel = self._function(self.kernels[kind](shape, *map(_described, tensors)), kind)
                state = _invoke(f"{name}.store", [_invoke(kernel, [*map(_to_builtin, tensors), state], type_)], type_)
            _replace(op, _to_builtin(tensors[0]) if kind == "copy_cache_rows" else state)

    def _function(self, kernel: Kernel, kind: str) -> str:
        if kernel not in self.names:
            self.names[kernel] = f"{kind}_{'x'.join(map(str, kernel.result))}_{len(self.names)}"
            self._append(kernel.emit(self.names[kernel], self.schedule))
        return self.names[kernel]

    def _call(self, op: Any, kernel: Kernel, kind: str, tensors: list[Any]) -> None:
        packing = kernel.packing(self.schedule)
        with ir.InsertionPoint(op), op.location:
            arguments = [
                self._load_packed(value, packing) if packing and position == 1 else _to_builtin(value)
                for position, value in enumerate(tensors)
            ]
            _replace(op, _invoke(self._function(kernel, kind), arguments, _builtin_type(op.result)))

    def _load_packed(self, weight: Any, packing: Packing) -> Any:
        plain_name = str(mlir.weight_name(weight))
        name, type_ = (
            f"{plain_name}.packed{packing.groups}x{packing.columns}",
            tensor_type(packing.packed_shape, packing.element),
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


def _invoke(function: str, arguments: list[Any], result_type: Any) -> Any:
    callee = {"callee": ir.FlatSymbolRefAttr.get(function)}
    return ir.Operation.create("util.call", [result_type], arguments, callee).result


def _replace(op: Any, builtin: Any) -> None:
    result = ir.Operation.create("torch_c.from_builtin_tensor", [op.result.type], [builtin]).result
    op.result.replace_all_uses_with(result)
    op.erase()


def _described(value: Any) -> Any:
    return mlir.tensor_parts(value)[0] if mlir.is_tensor(value) else mlir.constant(value)


def _builtin_type(value: Any) -> Any:
    return ir.Type.parse(tensor_type(*mlir.tensor_parts(value)))


def _to_builtin(value: Any) -> Any:
    return ir.Operation.create("torch_c.to_builtin_tensor", [_builtin_type(value)], [value]).result
