"""Replaces a Program's named ops with calls of kernels for one target, and says which weights to pack."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.kernels.kernel import STATE, Kernel, choose_kernel
from sharkbench.compiler.kernels.portable.layers import Seal
from sharkbench.compiler.kernels.portable.lookup import Lookup
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import Dynamic, TensorType, tensor_type
from sharkbench.compiler.packing import Packing
from sharkbench.core.archive import SCOPE
from sharkbench.ops import schemas
from sharkbench.ops.op import SCHEMAS, Op

SPIRV_BACKENDS = ("vulkan", "metal")
# Reached through functions, since the conversion from the torch dialect refuses a store.
STATE_GLOBAL = """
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
Tensors = tuple[TensorType, ...]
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
        binder = _Binder(ir.Module.parse(text), schedule, recipe, backend)
        ops = list(mlir.walk(binder.module.operation))
        named = [op for op in ops if mlir.op_name(op).startswith(mlir.NAMED_OP_PREFIX)]
        lookups = [op for op in ops if op.name == "torch.aten.embedding"]
        views = [op for op in ops if op.name == "torch.aten.view" and None in mlir.tensor_parts(op.result)[0]]
        pads = [op for op in ops if op.name == "torch.aten.constant_pad_nd"]
        for bind, found in (
            (binder.seal_padded, pads if recipe == "tuned" and backend in SPIRV_BACKENDS else []),
            (binder.bind_named_op, named),
            (binder.bind_lookup, lookups),
            (binder.bind_dynamic_view, views if recipe == "tuned" else []),
        ):
            for op in found:
                with ir.InsertionPoint(op), op.location:
                    bind(op)
        plain = binder.drop_unused_weights()
        kernels = {name: kernel for kernel, name in binder.names.items()}
        bound = binder.module.operation.get_asm(enable_debug_info=True)
        return Bound(bound, plain, binder.packed, kernels, binder.weight_bytes())


class _Binder:
    def __init__(self, module: Any, schedule: Schedule, recipe: str, backend: str) -> None:
        self.module, self.schedule, self.recipe, self.backend = module, schedule, recipe, backend
        self.state: set[str] = set()
        self.packed: dict[str, tuple[str, Packing]] = {}
        self.names: dict[Kernel, str] = {}

    def bind_named_op(self, op: Any) -> None:
        schema, sizes = SCHEMAS[mlir.op_name(op).removeprefix(mlir.NAMED_OP_PREFIX)], _Sizes()
        operands = schema.by_name(op.operands)
        described = {name: sizes.describe(value) for name, value in operands.items()}
        values = {name: value for name, value in operands.items() if mlir.is_tensor(value)}
        tensors = tuple(TensorType(name, described[name], mlir.tensor_parts(each)[1]) for name, each in values.items())
        if schema.is_stateful:
            self._bind_stateful(op, schema, described, tensors, values)
            return
        call, (shape, element) = schema(**described), mlir.tensor_parts(op.result)
        if None in shape:
            shape = tuple(own or worked for own, worked in zip(shape, call.dynamic_shape(shape), strict=True))
        output = TensorType("result", shape, element)
        kernel = choose_kernel(call, self.recipe, self.backend, **self._fields(tensors, output, sizes))
        _replace(op, self._run(kernel, schema.op_name, sizes, values))

    def bind_lookup(self, op: Any) -> None:
        table, ids, *_ = op.operands
        if packing := next((each for plain, each in self.packed.values() if plain == mlir.weight_name(table)), None):
            sizes = _Sizes()
            tensors = (TensorType("ids", sizes.describe(ids), mlir.tensor_parts(ids)[1]),)
            output = TensorType("result", (*tensors[0].shape, packing.shape[1]), packing.element)
            kernel = Lookup(table=packing, **self._fields(tensors, output, sizes))
            _replace(op, self._run(kernel, "lookup", sizes, {"ids": ids, "table": table}))

    def bind_dynamic_view(self, op: Any) -> None:
        """IREE guesses which dynamic axes a view joins or splits, and a wrong guess gives wrong numbers."""
        before, after = _Sizes(), _Sizes()
        before.describe(op.operands[0])
        shape = tuple(size if isinstance(size, int) else None for size in after.describe(op.operands[1]))
        if shape == mlir.tensor_parts(op.result)[0]:
            counts = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, len(before.values), len(after.values)])}
            operands = [_to_builtin(op.operands[0]), *before.values, *after.values]
            _replace(op, _create("flow.tensor.reshape", _builtin_type(op.result), *operands, **counts))

    def seal_padded(self, op: Any) -> None:
        """Fused with what it pads, a pad of the last axis may store whole vectors at the wrong place."""
        tensor, sizes = op.operands[0], _Sizes()
        shape, element = mlir.tensor_parts(tensor)
        if len(shape) > 1 and sizes.describe(op.operands[1])[0]:
            x = TensorType("x", sizes.describe(tensor), element)
            sealed = self._run(Seal(**self._fields((x,), x, sizes)), "seal", sizes, {"x": tensor})
            op.operands[0] = _create("torch_c.from_builtin_tensor", tensor.type, sealed)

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

    def _bind_stateful(
        self, op: Any, schema: type[Op], described: dict[str, Any], tensors: Tensors, values: dict[str, Any]
    ) -> None:
        """The state is a mutable global. A kernel gets it as its last operand, and changes it in place."""
        name, held, sizes = f"state.{described['name']}", TensorType(STATE, described["shape"]), _Sizes()
        type_ = ir.Type.parse(tensor_type(held.shape))
        if name not in self.state:
            self.state.add(name)
            self._append(STATE_GLOBAL.format(name=name, type=type_))
        state = _invoke(f"{name}.load", [], type_)
        if schema is not schemas.ReadCache:
            call = schema(**described | {"name": ""})  # States of one shape share a kernel.
            kernel = choose_kernel(call, self.recipe, self.backend, **self._fields((*tensors, held), held, sizes))
            state = _invoke(f"{name}.store", [self._run(kernel, schema.op_name, sizes, values | {STATE: state})], type_)
        _replace(op, _to_builtin(values["sources"]) if schema is schemas.CopyCacheRows else state)

    def _fields(self, tensors: Tensors, output: TensorType, sizes: "_Sizes") -> dict[str, Any]:
        return {"schedule": self.schedule, "tensors": tensors, "output": output, "size_count": len(sizes.values)}

    def _run(self, kernel: Kernel, kind: str, sizes: "_Sizes", operands: dict[str, Any]) -> Any:
        """Calls each of a kernel's dispatches, and gives what the last one writes."""
        packings, dispatches = kernel.packings(), kernel.dispatches()
        values = {
            name: self._load_packed(value, packings[name]) if name in packings else _to_builtin(value)
            for name, value in operands.items()
        }
        for each in dispatches:
            function = self._function(each, kind if each is dispatches[-1] else type(each).__name__.lower())
            arguments = sizes.values + [values[tensor.name] for tensor in each.inputs]
            type_ = ir.Type.parse(tensor_type(each.result, each.output.element))
            values[each.output.name] = _invoke(function, arguments, type_)
        return values[kernel.output.name]

    def _function(self, kernel: Kernel, kind: str) -> str:
        if kernel not in self.names:
            shape = "x".join(str(size) if isinstance(size, int) else "D" for size in kernel.result)
            self.names[kernel] = f"{kind}_{shape}_{len(self.names)}"
            self._append(kernel.emit(self.names[kernel]))
        return self.names[kernel]

    def _load_packed(self, weight: Any, packing: Packing) -> Any:
        plain_name = str(mlir.weight_name(weight))
        name = f"{plain_name}.packed{packing.groups}x{packing.columns}"
        type_ = tensor_type(packing.packed_shape, packing.packed_element)
        if name not in self.packed:
            self.packed[name] = (plain_name, packing)
            self._append(f'util.global private @"{name}" = #flow.parameter.named<"{SCOPE}"::"{name}"> : {type_}')
        return _create("util.global.load", ir.Type.parse(type_), **{"global": ir.FlatSymbolRefAttr.get(name)})

    def _append(self, text: str) -> None:
        parsed = ir.Module.parse(text)
        for op in list(parsed.body.operations):
            if op.operation.name == "util.global":  # The compiler must meet one before any store to it.
                op.move_before(self.module.body.operations[0])
            else:
                self.module.body.append(op)


class _Sizes:
    """Describes an op's operands, and gathers the dynamic sizes among them as arguments for its kernel."""

    def __init__(self) -> None:
        self.values: list[Any] = []

    def describe(self, value: Any) -> Any:
        if not mlir.is_tensor(value):
            return mlir.constant(value, self._number)
        shape = mlir.tensor_parts(value)[0]
        return tuple(self._axis(value, axis) if size is None else size for axis, size in enumerate(shape))

    def _axis(self, tensor: Any, axis: int) -> Dynamic:
        number = _create("arith.constant", ir.IndexType.get(), value=ir.IntegerAttr.get(ir.IndexType.get(), axis))
        return self._argument("tensor.dim", _to_builtin(tensor), number)

    def _number(self, value: Any) -> Dynamic:
        return self._argument("arith.index_cast", _create("torch_c.to_i64", ir.IntegerType.get_signless(64), value))

    def _argument(self, op: str, *operands: Any) -> Dynamic:
        self.values.append(_create(op, ir.IndexType.get(), *operands))
        return Dynamic("argument", (len(self.values) - 1,))


def _create(op: str, result_type: Any, *operands: Any, **attributes: Any) -> Any:
    return ir.Operation.create(op, [result_type], list(operands), attributes).result


def _invoke(function: str, arguments: list[Any], result_type: Any) -> Any:
    return _create("util.call", result_type, *arguments, callee=ir.FlatSymbolRefAttr.get(function))


def _replace(op: Any, builtin: Any) -> None:
    op.result.replace_all_uses_with(_create("torch_c.from_builtin_tensor", op.result.type, builtin))
    op.erase()


def _builtin_type(value: Any) -> Any:
    return ir.Type.parse(tensor_type(*mlir.tensor_parts(value)))


def _to_builtin(value: Any) -> Any:
    return _create("torch_c.to_builtin_tensor", _builtin_type(value), value) if mlir.is_tensor(value) else value
