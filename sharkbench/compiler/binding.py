"""Replaces a Program's named ops with calls of kernels for one target, and says which weights to pack."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.compiler.building import (
    SizeArguments,
    append,
    builtin_type,
    create,
    invoke,
    invoke_for_all,
    replace_op,
    to_builtin,
)
from sharkbench.compiler.fusions import limit_fusions
from sharkbench.compiler.kernels.kernel import STATE, Kernel, choose_kernel
from sharkbench.compiler.kernels.portable.layers import Seal
from sharkbench.compiler.kernels.portable.lookup import Lookup
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import TensorType, tensor_type
from sharkbench.compiler.loops import bind_stacks, keep_invariants, regions_to_blocks
from sharkbench.compiler.packing import Packing
from sharkbench.compiler.scratch import keep_scratch
from sharkbench.compiler.seals import seals_for
from sharkbench.compiler.state import StateGlobal, state_functions
from sharkbench.compiler.target import SPIRV_BACKENDS
from sharkbench.core.archive import SCOPE
from sharkbench.core.program import Program
from sharkbench.core.state import port_of
from sharkbench.ops import schemas, training
from sharkbench.ops.op import SCHEMAS, Op

Tensors = tuple[TensorType, ...]
WEIGHT_TYPES = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "f64": "fp64", "i8": "int8"}
# The name of words that hold integers of a few bits, or of their scales, says how many.
FEW_BITS = re.compile(r"\.(int\d)\.(words|scales)")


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


def bind_program(program: Program, schedule: Schedule, backend: str) -> Bound:
    if program.is_verbatim:
        return Bound(program.mlir, sorted(program.weights), {}, {}, {})
    return bind_kernels(program.mlir, schedule, program.recipe, backend)


def bind_kernels(text: str, schedule: Schedule, recipe: str, backend: str = "cpu") -> Bound:
    with ir.Context(), ir.Location.unknown():
        binder = _Binder(ir.Module.parse(text), schedule, recipe, backend)
        if recipe != "bare":
            keep_invariants(binder.module)
            limit_fusions(binder.module)
        bind_stacks(binder.module)
        binder.keeps_scratch = (recipe, backend) == ("tuned", "cpu") and keep_scratch(binder.module)
        ops = list(mlir.walk(binder.module.operation))
        named = [op for op in ops if mlir.op_name(op).startswith(mlir.NAMED_OP_PREFIX)]
        binder.guarded = _guarded_states(named)
        lookups = [op for op in ops if op.name == "torch.aten.embedding"]
        views = [op for op in ops if op.name == "torch.aten.view" and None in mlir.tensor_parts(op.result)[0]]
        pads = [op for op in ops if op.name == "torch.aten.constant_pad_nd"]
        for bind, found in (
            (binder.seal_padded, pads if recipe == "tuned" and backend in SPIRV_BACKENDS else []),
            *seals_for(binder.module, ops, recipe, backend),
            (binder.bind_named_op, named),
            (binder.bind_lookup, lookups),
            (binder.bind_dynamic_view, views if recipe == "tuned" else []),
        ):
            for op in found:
                with ir.InsertionPoint(op), op.location:
                    bind(op)
        binder.add_state_functions()
        plain = binder.drop_unused_weights()
        regions_to_blocks(binder.module, only_ours=recipe == "bare")
        kernels = {name: kernel for kernel, name in binder.names.items()}
        bound = binder.module.operation.get_asm(enable_debug_info=True)
        return Bound(bound, plain, binder.packed, kernels, binder.weight_bytes())


def _guarded_states(named: list[Any]) -> set[str]:
    """Those that a call which fails could leave changed. An optimiser's update is told of the failure itself."""

    def is_one(op: Any, *kinds: type[Op]) -> bool:
        return op is not None and mlir.op_name(op).removeprefix(mlir.NAMED_OP_PREFIX) in (
            each.op_name for each in kinds
        )

    if not any(is_one(op, schemas.RefuseIndex) for op in named):
        return set()
    writes = (op.operands for op in named if is_one(op, schemas.WriteState))
    return {
        mlir.constant(name) for value, name in writes if not is_one(mlir.producer(value), training.Sgd, training.AdamW)
    }


class _Binder:
    def __init__(self, module: Any, schedule: Schedule, recipe: str, backend: str) -> None:
        self.module, self.schedule, self.recipe, self.backend = module, schedule, recipe, backend
        self.state: dict[str, StateGlobal] = {}
        self.guarded: set[str] = set()
        self.keeps_scratch = False
        self.packed: dict[str, tuple[str, Packing]] = {}
        self.names: dict[Kernel, str] = {}

    def bind_named_op(self, op: Any) -> None:
        schema, sizes = SCHEMAS[mlir.op_name(op).removeprefix(mlir.NAMED_OP_PREFIX)], SizeArguments()
        operands = schema.by_name(op.operands)
        described = {name: sizes.describe(value) for name, value in operands.items()}
        values = {name: value for name, value in operands.items() if mlir.is_tensor(value)}
        tensors = tuple(TensorType(name, described[name], mlir.tensor_parts(each)[1]) for name, each in values.items())
        if schema.is_stateful:
            self._bind_stateful(op, schema, described, tensors, values)
            return
        call, (shape, element) = schema(**described), mlir.tensor_parts(op.results[0])
        if None in shape:
            shape = tuple(own or worked for own, worked in zip(shape, call.dynamic_shape(shape), strict=True))
        output = TensorType("result", shape, element)
        computed = [name for name, value in values.items() if not mlir.weight_name(value)]
        more = tuple(TensorType(f"result{at}", *mlir.tensor_parts(each)) for at, each in enumerate(op.results) if at)
        fields = self._fields(tensors, output, sizes) | {"more_outputs": more}
        kernel = choose_kernel(call, self.recipe, self.backend, computed, **fields)
        replace_op(op, *self._run(kernel, schema.op_name, sizes, values))

    def bind_lookup(self, op: Any) -> None:
        table, ids, *_ = op.operands
        if packing := next((each for plain, each in self.packed.values() if plain == mlir.weight_name(table)), None):
            sizes = SizeArguments()
            tensors = (TensorType("ids", sizes.describe(ids), mlir.tensor_parts(ids)[1]),)
            output = TensorType("result", (*tensors[0].shape, packing.shape[1]), packing.element)
            kernel = Lookup(table=packing, **self._fields(tensors, output, sizes))
            replace_op(op, *self._run(kernel, "lookup", sizes, {"ids": ids, "table": table}))

    def bind_dynamic_view(self, op: Any) -> None:
        """IREE guesses which dynamic axes a view joins or splits, and a wrong guess gives wrong numbers."""
        before, after = SizeArguments(), SizeArguments()
        before.describe(op.operands[0])
        shape = tuple(size if isinstance(size, int) else None for size in after.describe(op.operands[1]))
        if shape == mlir.tensor_parts(op.result)[0]:
            counts = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, len(before.values), len(after.values)])}
            operands = [to_builtin(op.operands[0]), *before.values, *after.values]
            replace_op(op, create("flow.tensor.reshape", builtin_type(op.result), *operands, **counts))

    def seal_padded(self, op: Any) -> None:
        """Fused with what it pads, a pad of the last axis may store whole vectors at the wrong place."""
        tensor, sizes = op.operands[0], SizeArguments()
        shape, element = mlir.tensor_parts(tensor)
        if len(shape) > 1 and sizes.describe(op.operands[1])[0]:
            x = TensorType("x", sizes.describe(tensor), element)
            (apart,) = self._run(Seal(**self._fields((x,), x, sizes)), "seal", sizes, {"x": tensor})
            op.operands[0] = create("torch_c.from_builtin_tensor", tensor.type, apart)

    def add_state_functions(self) -> None:
        if held := [self.state[symbol] for symbol in sorted(self.state)]:
            # They are parsed beside the globals that they name, and only they are moved.
            types = {symbol: each.type for each in held for symbol in (each.symbol, each.start) if symbol}
            named = "".join(f'util.global private mutable @"{symbol}" : {type_}\n' for symbol, type_ in types.items())
            parsed = ir.Module.parse(named + state_functions(held))
            for op in list(parsed.body.operations)[len(types) :]:
                self.module.body.append(op)

    def drop_unused_weights(self) -> list[str]:
        """Returns the plain weights that are still read."""
        for name in ("torch_c.from_builtin_tensor", "util.global.load"):
            for op in [op for op in mlir.walk(self.module.operation) if op.name == name]:
                if not list(op.result.uses):
                    op.erase()
        loaded = {
            op.attributes["global"].value for op in mlir.walk(self.module.operation) if op.name == "util.global.load"
        }
        for name, op in self._weights().items():
            if name not in loaded:
                op.erase()
        return sorted(self._weights().keys() - self.packed.keys())

    def _weights(self) -> dict[str, Any]:
        ops = (each.operation for each in self.module.body.operations)
        constants = (op for op in ops if op.name == "util.global" and "is_mutable" not in op.attributes)
        return {op.attributes["sym_name"].value: op for op in constants if "initial_value" in op.attributes}

    def weight_bytes(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for symbol, op in self._weights().items():
            type_, packed = op.attributes["type"].value, self.packed.get(symbol)
            element, few = packed[1].element if packed else str(type_.element_type), FEW_BITS.search(symbol)
            if name := few[1] if few else WEIGHT_TYPES.get(element):
                sizes[name] += math.prod(type_.shape) * type_.element_type.width // 8
        return dict(sizes.most_common())

    def _bind_stateful(
        self, op: Any, schema: type[Op], described: dict[str, Any], tensors: Tensors, values: dict[str, Any]
    ) -> None:
        """A kernel gets the state as its last operand, and changes it in place."""
        name, sizes = port_of(described["name"]), SizeArguments()
        if schema is schemas.CopyCacheRows:  # An earlier entry point has given the cache its type.
            held = TensorType(STATE, described["shape"], self.state[name].element)
        else:
            held = TensorType(STATE, *mlir.tensor_parts(op.result))
        type_ = ir.Type.parse(tensor_type(held.shape, held.element))
        if name not in self.state:
            self.state[name] = StateGlobal(
                name, str(type_), mlir.weight_name(values["start"]) if "start" in values else None
            )
            append(self.module, self.state[name].declaration())
        if schema is schemas.WriteState:
            written = to_builtin(values["x"])
            if self.keeps_scratch:  # IREE would follow a pending write into another entry point, and mix their scratch.
                written = create("util.optimization_barrier", type_, written)
            replace_op(op, invoke(f"{name}.store", [written], type_))
            return
        state = invoke(f"{name}.load", [], type_)
        if schema is schemas.ReadState and described["name"] in self.guarded:
            # With a last use at the end, IREE cannot change it in place before the call has passed its checks.
            with ir.InsertionPoint.at_block_terminator(op.parent.regions[0].blocks[0]):
                create("util.optimization_barrier", type_, state)
        if schema not in (schemas.ReadCache, schemas.ReadState):
            call = schema(**described | {"name": ""})  # States of one shape share a kernel.
            kernel = choose_kernel(call, self.recipe, self.backend, **self._fields((*tensors, held), held, sizes))
            state = invoke(f"{name}.store", self._run(kernel, schema.op_name, sizes, values | {STATE: state}), type_)
        replace_op(op, to_builtin(values["sources"]) if schema is schemas.CopyCacheRows else state)

    def _fields(self, tensors: Tensors, output: TensorType, sizes: SizeArguments) -> dict[str, Any]:
        return {"schedule": self.schedule, "tensors": tensors, "output": output, "size_count": len(sizes.values)}

    def _run(self, kernel: Kernel, kind: str, sizes: SizeArguments, operands: dict[str, Any]) -> list[Any]:
        """Calls each of a kernel's dispatches, and gives what the last one writes."""
        packings, dispatches = kernel.packings(), kernel.dispatches()
        values = {
            name: self._load_packed(value, packings[name]) if name in packings else to_builtin(value)
            for name, value in operands.items()
        }
        for each in dispatches:
            function = self._function(each, kind if each is dispatches[-1] else type(each).__name__.lower())
            arguments = sizes.values + [values[tensor.name] for tensor in each.inputs]
            outputs = {
                own.name: ir.Type.parse(tensor_type(own.shape, own.element))
                for own in (each.output, *each.more_outputs)
            }
            values |= zip(outputs, invoke_for_all(function, arguments, list(outputs.values())), strict=True)
        return [values[name] for name in outputs]

    def _function(self, kernel: Kernel, kind: str) -> str:
        if kernel not in self.names:
            shape = "x".join(str(size) if isinstance(size, int) else "D" for size in kernel.result)
            self.names[kernel] = f"{kind}_{shape}_{len(self.names)}"
            # IREE makes an initialiser of each call on constants, so the kernel must be ready by then.
            append(self.module, kernel.emit(self.names[kernel]), initialise_first=True)
        return self.names[kernel]

    def _load_packed(self, weight: Any, packing: Packing) -> Any:
        plain_name = str(mlir.weight_name(weight))
        name = f"{plain_name}.packed{packing.groups}x{packing.columns}"
        type_ = tensor_type(packing.packed_shape, packing.packed_element)
        if name not in self.packed:
            self.packed[name] = (plain_name, packing)
            append(self.module, f'util.global private @"{name}" = #flow.parameter.named<"{SCOPE}"::"{name}"> : {type_}')
        return create("util.global.load", ir.Type.parse(type_), **{"global": ir.FlatSymbolRefAttr.get(name)})
