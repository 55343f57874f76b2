"""Reading a Program's MLIR."""

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

NAMED_OP_PREFIX = "torch.sharkbench."

# For each op and type of a dialect that has no Python module, MLIR tries the import anew. That slows a walk 30 times.
for _name in ("iree.compiler.dialects.torch", "iree.compiler.dialects.torch_c"):
    sys.modules.setdefault(_name, ModuleType(_name))


def walk(parent: Any) -> Iterator[Any]:
    """Every op below `parent`, in program order."""
    for region in parent.regions:
        for block in region.blocks:
            for op in list(block.operations):
                yield op.operation
                yield from walk(op.operation)


def op_name(op: Any) -> str:
    """An op's name. Those that the torch dialect does not know carry theirs as an attribute."""
    return op.attributes["name"].value if op.name == "torch.operator" else op.name


def origin(op: Any) -> tuple[str, str]:
    """The layer that an op came from, and its source line if that is known."""
    if not hasattr(op.location, "name_str"):
        return "the model", ""
    line = op.location.child_loc
    return op.location.name_str, f"{line.filename}:{line.start_line}" if hasattr(line, "filename") else ""


def producer(value: Any) -> Any:
    """The op that defines a value, or None for a block's argument."""
    return getattr(value.owner, "operation", None)


def producer_past(value: Any, past: tuple[str, ...]) -> Any:
    """The same, looking `past` some ops through their first operands."""
    source = producer(value)
    return producer_past(source.operands[0], past) if source and source.name in past else source


def constant(value: Any, otherwise: Callable[[Any], Any] = lambda value: None) -> Any:
    """The Python value of a constant or of a list. `otherwise` stands in for a number that is computed."""
    if (op := producer(value)) is None:
        return otherwise(value)
    if op.name == "torch.prim.ListConstruct":
        return tuple(constant(each, otherwise) for each in op.operands)
    if not op.name.startswith("torch.constant."):
        return otherwise(value)
    return None if op.name == "torch.constant.none" else op.attributes["value"].value


def is_tensor(value: Any) -> bool:
    return str(value.type).startswith("!torch.vtensor")


def tensor_parts(value: Any) -> tuple[tuple[Any, ...], str]:
    """The shape and signless element type of a `!torch.vtensor<[2,3],f32>`. A dynamic size is None."""
    sizes, element = str(value.type).removeprefix("!torch.vtensor<[").removesuffix(">").split("],")
    shape = tuple(None if size == "?" else int(size) for size in sizes.split(",") if size)
    return shape, element.replace("si", "i").replace("ui", "i")


def weight_name(value: Any) -> str | None:
    """The name in the archive of the weight that a torch value is loaded from, if it is one."""
    cast = producer(value)
    load = producer(cast.operands[0]) if cast is not None and cast.name == "torch_c.from_builtin_tensor" else None
    return load.attributes["global"].value if load is not None and load.name == "util.global.load" else None
