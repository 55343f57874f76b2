"""Replaces a Program's named ops with calls of kernels for one target, and says which weights to pack."""

from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.kernels import KERNELS
from sharkbench.compiler.kernels.emitter import tensor_type
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.lookup import Lookup
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.packing import Packing
from sharkbench.core.archive import SCOPE


@dataclass(frozen=True)
class Bound:
    """`packed` maps each packed weight's name to the plain weight that it is made from, and how."""

    mlir: str
    plain: list[str]
    packed: dict[str, tuple[str, Packing]]
    kernels: dict[str, Kernel]


def bind_kernels(text: str, schedule: Schedule) -> Bound:
    with ir.Context(), ir.Location.unknown():
        binder = _Binder(ir.Module.parse(text), schedule)
        ops = list(mlir.walk(binder.module.operation))
        named = [op for op in ops if mlir.op_name(op).startswith(mlir.NAMED_OP_PREFIX)]
        lookups = [op for op in ops if op.name == "torch.aten.embedding"]
        for op in named:
            binder.bind_named_op(op)
        for op in lookups:
            binder.bind_lookup(op)
        plain = binder.drop_unused_weights()
        kernels = {name: kernel for kernel, name in binder.names.items()}
        return Bound(binder.module.operation.get_asm(enable_debug_info=True), plain, binder.packed, kernels)


class _Binder:
    def __init__(self, module: Any, schedule: Schedule) -> None:
        self.module, self.schedule = module, schedule
        self.packed: dict[str, tuple[str, Packing]] = {}
        self.names: dict[Kernel, str] = {}

    def bind_named_op(self, op: Any) -> None:
        kind = mlir.op_name(op).removeprefix(mlir.NAMED_OP_PREFIX)
        kernel = KERNELS[kind](*map(_described, (op.result, *op.operands)))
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
        return sorted(loaded - self.packed.keys())

    def _call(self, op: Any, kernel: Kernel, kind: str, tensors: list[Any]) -> None:
        if kernel not in self.names:
            self.names[kernel] = f"{kind}_{'x'.join(map(str, kernel.result))}_{len(self.names)}"
            self._append(kernel.emit(self.names[kernel], self.schedule))
        packing = kernel.packing(self.schedule)
        with ir.InsertionPoint(op), op.location:
            arguments = [
                self._load_packed(value, packing) if packing and position == 1 else _to_builtin(value)
                for position, value in enumerate(tensors)
            ]
            callee = {"callee": ir.FlatSymbolRefAttr.get(self.names[kernel])}
            call = ir.Operation.create("util.call", [_builtin_type(op.result)], arguments, callee)
            result = ir.Operation.create("torch_c.from_builtin_tensor", [op.result.type], [call.result])
        op.result.replace_all_uses_with(result.result)
        op.erase()

    def _load_packed(self, weight: Any, packing: Packing) -> Any:
        plain_name = str(mlir.weight_name(weight))
        name, type_ = (
            f"{plain_name}.packed{packing.groups}x{packing.columns}",
            tensor_type(packing.packed_shape),
        )
        if name not in self.packed:
            self.packed[name] = (plain_name, packing)
            self._append(f'util.global private @"{name}" = #flow.parameter.named<"{SCOPE}"::"{name}"> : {type_}')
        attributes = {"global": ir.FlatSymbolRefAttr.get(name)}
        return ir.Operation.create("util.global.load", [ir.Type.parse(type_)], attributes=attributes).result

    def _append(self, text: str) -> None:
        parsed = ir.Module.parse(text)
        for op in list(parsed.body.operations):
            self.module.body.append(op)


def _described(value: Any) -> Any:
    return mlir.tensor_parts(value)[0] if mlir.is_tensor(value) else mlir.constant(value)


def _builtin_type(value: Any) -> Any:
    return ir.Type.parse(tensor_type(*mlir.tensor_parts(value)))


def _to_builtin(value: Any) -> Any:
    return ir.Operation.create("torch_c.to_builtin_tensor", [_builtin_type(value)], [value]).result
