"""Replaces a Program's named ops with calls of kernels for one target, and says which weights to pack."""

from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.kernels.emitter import tensor_type
from sharkbench.compiler.kernels.lookup import Lookup
from sharkbench.compiler.kernels.product import Product
from sharkbench.compiler.kernels.tiles import Tile
from sharkbench.compiler.packing import Packing
from sharkbench.core.archive import SCOPE

Kernel = Product | Lookup


@dataclass(frozen=True)
class Bound:
    """`packed` maps each packed weight's name to the plain weight that it is made from, and how."""

    mlir: str
    plain: list[str]
    packed: dict[str, tuple[str, Packing]]


def bind_kernels(text: str, tile: Tile) -> Bound:
    with ir.Context(), ir.Location.unknown():
        binder = _Binder(ir.Module.parse(text), tile)
        ops = list(mlir.walk(binder.module.operation))
        products = [op for op in ops if mlir.op_name(op).startswith(mlir.NAMED_OP_PREFIX)]
        lookups = [op for op in ops if op.name == "torch.aten.embedding"]
        for op in products:
            binder.bind_product(op)
        for op in lookups:
            binder.bind_lookup(op)
        plain = binder.drop_unused_weights()
        return Bound(binder.module.operation.get_asm(enable_debug_info=True), plain, binder.packed)


class _Binder:
    def __init__(self, module: Any, tile: Tile) -> None:
        self.module, self.tile = module, tile
        self.packed: dict[str, tuple[str, Packing]] = {}
        self._kernels: dict[Kernel, str] = {}

    def bind_product(self, op: Any) -> None:
        x, weight, bias, residual, *settings = op.operands
        x_shape, weight_shape, shape = (mlir.tensor_parts(value)[0] for value in (x, weight, op.result))
        has_bias, has_residual = (not mlir.is_none(value) for value in (bias, residual))
        kernel = Product(x_shape, weight_shape, shape, has_bias, has_residual, *map(mlir.constant, settings))
        label = "_".join([mlir.op_name(op).rpartition(".")[2], "x".join(map(str, (*shape, *weight_shape[1:])))])
        self._call(op, kernel, label, weight, [value for value in (x, bias, residual) if not mlir.is_none(value)])

    def bind_lookup(self, op: Any) -> None:
        table, ids, *_ = op.operands
        if "?" in str(ids.type):
            return
        kernel = Lookup(mlir.tensor_parts(table)[0], *mlir.tensor_parts(ids))
        if (mlir.weight_name(table), kernel.packing(self.tile)) in self.packed.values():
            self._call(op, kernel, "lookup", table, [ids])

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

    def _call(self, op: Any, kernel: Kernel, label: str, weight: Any, operands: list[Any]) -> None:
        if kernel not in self._kernels:
            self._kernels[kernel] = f"{label}_{len(self._kernels)}"
            self._append(kernel.emit(self._kernels[kernel], self.tile))
        with ir.InsertionPoint(op), op.location:
            arguments = [self._load_packed(weight, kernel.packing(self.tile)), *map(_to_builtin, operands)]
            callee = {"callee": ir.FlatSymbolRefAttr.get(self._kernels[kernel])}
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


def _builtin_type(value: Any) -> Any:
    return ir.Type.parse(tensor_type(*mlir.tensor_parts(value)))


def _to_builtin(value: Any) -> Any:
    return ir.Operation.create("torch_c.to_builtin_tensor", [_builtin_type(value)], [value]).result
