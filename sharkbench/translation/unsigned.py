"""PyTorch has few ops for uint16, uint32 and uint64, so they are computed as int64."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sharkbench.translation.values import Untranslatable, as_tensor

WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
# They read the type themselves, or give another.
OWN_WAY = ("BitCast", "BitShift", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear", "Shape", "Size")
GIVE_PLACES = ("ArgMax", "ArgMin", "NonZero")
# With the top bit flipped, a uint64 is ordered as an int64 is.
ORDERING = (
    "ArgMax", "ArgMin", "Clip", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "ReduceMax",
    "ReduceMin", "TopK",
)  # fmt: skip
NEED_THE_SIGN = ("Div", "Mod", "ReduceMean", "Sign", "Abs", "Unique")


def has_wide_unsigned(op: str, inputs: list[Any]) -> bool:
    return op not in OWN_WAY and any(getattr(each, "dtype", None) in WIDE_UNSIGNED for each in inputs)


def as_int64(op: str, inputs: list[Any], run: Callable[[list[Any]], list[Any]]) -> list[Any]:
    dtype = next(each.dtype for each in inputs if getattr(each, "dtype", None) in WIDE_UNSIGNED)
    if dtype == torch.uint64 and op in NEED_THE_SIGN:
        raise Untranslatable("is not translated for uint64. Use int64")
    flips = dtype == torch.uint64 and op in ORDERING

    def widened(value: Any) -> Any:
        if getattr(value, "dtype", None) != dtype:
            return value
        return _flipped(as_tensor(value).long()) if flips else as_tensor(value).long()

    first, *others = map(as_tensor, run(list(map(widened, inputs))))
    keeps_type = isinstance(first, Tensor) and first.dtype == torch.int64 and op not in GIVE_PLACES
    if keeps_type and (op != "Pow" or inputs[0].dtype == dtype):
        first = (_flipped(first) if flips else first).to(dtype)
    return [first, *([each.to(dtype) for each in others] if op == "Split" else others)]


def _flipped(x: Tensor) -> Tensor:
    return x ^ -(2**63)
