"""The public functions of an MLIR module, and what IREE's runtime passes for each of their types."""

import re
from dataclasses import dataclass
from typing import Any

FUNCTIONS = ("func.func", "util.func")
FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
# MLIR's plain integers have no sign, and count as signed here.
DTYPES = {
    **FLOATS,
    **{f"{sign}i{bits}": f"{'u' * (sign == 'u')}int{bits}" for sign in ("", "s", "u") for bits in (8, 16, 32, 64)},
    "i1": "bool",
    "index": "int64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
TORCH_SCALARS = {"!torch.int": "i64", "!torch.float": "f64", "!torch.bool": "i1"}
BUFFER_VIEW = "!hal.buffer_view"
_BUILTIN = re.compile(r"tensor<((?:(?:\d+|\?)x)*)(complex<\w+>|\w+)>")
_TORCH = re.compile(r"!torch\.v?tensor<\[([\d?,]*)\],(complex<\w+>|\w+)>")


@dataclass(frozen=True)
class Port:
    """An argument or a result. A dynamic size is None, and a buffer view leaves its type and shape to the data."""

    text: str
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    is_scalar: bool = False

    @property
    def takes_arrays(self) -> bool:
        return bool(self.dtype) or self.text == BUFFER_VIEW


@dataclass(frozen=True)
class Function:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    takes_fences: bool = False

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be called on arrays."""
        if self.takes_fences:
            return "takes fences, by its iree.abi.model"
        foreign = [port.text for port in (*self.inputs, *self.outputs) if not port.takes_arrays]
        return f"has the type {foreign[0]}, which no .npy file holds" if foreign else None


def public_functions(module: Any) -> list[Function]:
    return [
        Function(
            op.attributes["sym_name"].value,
            tuple(port_of(str(each)) for each in op.attributes["function_type"].value.inputs),
            tuple(port_of(str(each)) for each in op.attributes["function_type"].value.results),
            _text_of(op, "iree.abi.model") == "coarse-fences",
        )
        for op in (each.operation for each in module.body.operations)
        if op.name in FUNCTIONS and _text_of(op, "sym_visibility") in (None, "public") and len(op.regions[0].blocks)
    ]


def has_mutable_globals(module: Any) -> bool:
    return any("is_mutable" in each.operation.attributes for each in module.body.operations)


def port_of(text: str) -> Port:
    if (element := TORCH_SCALARS.get(text, text)) in DTYPES and not element.startswith("complex"):
        return Port(text, DTYPES[element], (), is_scalar=True)
    if (match := _BUILTIN.fullmatch(text) or _TORCH.fullmatch(text)) and match[2] in DTYPES:
        sizes = re.findall(r"\d+|\?", match[1])
        return Port(text, DTYPES[match[2]], tuple(None if size == "?" else int(size) for size in sizes))
    return Port(text)


def _text_of(op: Any, attribute: str) -> str | None:
    return op.attributes[attribute].value if attribute in op.attributes else None
