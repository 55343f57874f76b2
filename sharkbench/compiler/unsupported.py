"""Lists every op of a Program that IREE cannot take. The compiler itself stops at the first."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from sharkbench.compiler import mlir
from sharkbench.core.program import Program
from sharkbench.errors import StageError
from sharkbench.text import some_of
from sharkbench.toolchains.compiler import Toolchain

MAX_LAYERS_NAMED = 6
CONSTANTS = ("torch.constant.", "torch.prim.ListConstruct", "onnx.Constant")


def refuse_unsupported_ops(program: Program, toolchain: Toolchain, flags: list[str], log: str = "") -> None:
    """Tries each distinct op alone, and raises if any fails. `log` is of the whole Program's failure."""
    if not converts("module {}", toolchain, flags):
        return  # The compiler is at fault, not the ops.
    layers: dict[str, dict[str, None]] = defaultdict(dict)
    calls: dict[str, str] = {}
    verdicts: dict[str, bool] = {}
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(program.mlir)
        for function in module.body.operations:
            for op in mlir.walk(function.operation):
                name = mlir.op_name(op)
                if op.name == "torch.operator" and not name.startswith("onnx."):
                    supported = name.startswith(mlir.NAMED_OP_PREFIX)
                elif name.startswith(("torch.aten.", "torch.prims.", "onnx.")) and all(map(mlir.is_tensor, op.results)):
                    if op.regions or name == "onnx.Constant":
                        continue
                    probe = _alone(op, function.operation)
                    if probe not in verdicts:
                        verdicts[probe] = converts(probe, toolchain, flags)
                    supported = verdicts[probe]
                else:
                    continue
                if not supported:
                    layers[name.removeprefix("torch.")][" at ".join(filter(None, mlir.origin(op)))] = None
                    calls.setdefault(name.removeprefix("torch."), _settings(op, program.parameters.get(name, ())))
    if layers:
        lines = [
            f"  {name}, in {some_of(list(places), MAX_LAYERS_NAMED, '; ')}{calls[name]}"
            for name, places in layers.items()
        ]
        heading = f"IREE does not support {len(layers)} of this model's ops:"
        advice = "Express them with other ops."
        raise StageError("lower", "\n".join([heading, *lines, advice]), lasting=True, log=log)


def _settings(op: Any, parameters: Sequence[str]) -> str:
    """Its tensors, and the other operands that are not at their defaults. An op that IREE lacks has no such fault."""

    def shown(value: Any) -> str:
        if mlir.is_tensor(value):
            return re.sub(r".*<(\[.*\]),(.*)>", r"\2\1", str(value.type))
        found = mlir.constant(value, lambda _: ...)
        return repr(list(found) if isinstance(found, tuple) else found).replace("Ellipsis", "?")

    given = (f"{each.partition('=')[0]}={shown(value)}" for each, value in zip(parameters, op.operands, strict=False))
    changed = [each for each in given if each not in parameters and not each.endswith("=None")]
    return f"\n    with {', '.join(changed)}" if changed and op.name != "torch.operator" else ""


def _alone(op: Any, parent: Any) -> str:
    """A function of the op and its constants. Whatever else it reads becomes an argument."""
    module = ir.Module.create()
    function = ir.Operation.create("func.func", regions=1, ip=ir.InsertionPoint(module.body))
    block = function.regions[0].blocks.append()

    def copy(original: Any) -> Any:
        operands = [operand_for(value) for value in original.operands]
        attributes = {name: original.attributes[name] for name in original.attributes}
        types = [result.type for result in original.results]
        return ir.Operation.create(original.name, types, operands, attributes, ip=ir.InsertionPoint(block))

    def operand_for(value: Any) -> Any:
        source = mlir.producer(value)
        if source is not None and mlir.op_name(source).startswith(CONSTANTS):
            return copy(source).result
        return block.add_argument(value.type, ir.Location.unknown())

    results = list(copy(op).results)
    ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(block))
    type_ = ir.FunctionType.get([value.type for value in block.arguments], [value.type for value in results])
    function.attributes["function_type"] = ir.TypeAttr.get(type_)
    function.attributes["sym_name"] = ir.StringAttr.get("probe")
    for name in parent.attributes:
        if name.startswith("torch."):
            function.attributes[name] = parent.attributes[name]
    return str(module)


def converts(text: str, toolchain: Toolchain, flags: list[str]) -> bool:
    """Whether IREE can turn these torch ops into its own."""
    try:
        toolchain.run([*flags, "--compile-to=input"], text)
    except StageError:
        return False
    return True
