"""Weights in MLIR: globals that name an entry of the archive."""

import re
from typing import Any

from iree.compiler import ir

from sharkbench.core.archive import SCOPE

# Up to this size a constant is written into the MLIR, where the compiler can fold it.
MAX_INLINE_ELEMENTS = 16


def symbol_for(name: str) -> str:
    """The prefix keeps weights apart from the functions, whose namespace they share."""
    return "w." + re.sub(r"[^\w.]", "_", name, flags=re.ASCII)


def builtin_type_of(torch_type: Any) -> Any:
    sizes, element = str(torch_type).removeprefix("!torch.vtensor<[").removesuffix(">").split("],")
    shape = [int(size) for size in sizes.split(",") if size]
    return ir.RankedTensorType.get(shape, ir.Type.parse(re.sub(r"^[su]i", "i", element)))


def declare_weight(module: Any, symbol: str, builtin_type: Any) -> None:
    attributes = {
        "sym_name": ir.StringAttr.get(symbol),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(builtin_type),
        "initial_value": ir.Attribute.parse(f'#flow.parameter.named<"{SCOPE}"::"{symbol}"> : {builtin_type}'),
    }
    ir.Operation.create("util.global", attributes=attributes, ip=ir.InsertionPoint.at_block_begin(module.body))


def load_weight(symbol: str, torch_type: Any) -> Any:
    attributes = {"global": ir.FlatSymbolRefAttr.get(symbol)}
    loaded = ir.Operation.create("util.global.load", [builtin_type_of(torch_type)], attributes=attributes)
    return ir.Operation.create("torch_c.from_builtin_tensor", [torch_type], [loaded.result]).result
