"""Arithmetic, logic, activations and casts."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.table import op
from sharkbench.translation.values import Constant, Value, as_tensor, count_of, is_all, torch_type

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{
        name: getattr(torch, name.lower())
        for name in (
            "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Expm1",
            "Floor", "IsNaN", "Log", "Log1p", "Neg", "Reciprocal", "Relu", "Round", "Sigmoid", "Sin", "Sinh", "Sqrt",
            "Tan", "Tanh",
        )
    },
    "BitwiseNot": torch.bitwise_not,
    "HardSwish": F.hardswish,
    "Mish": F.mish,
    "Not": torch.logical_not,
    "Sign": lambda x: torch.where(x.isnan(), x, x.sign()) if x.is_floating_point() else x.sign(),
    "Softplus": F.softplus,
    "Softsign": F.softsign,
}  # fmt: skip
# Of any number of operands, from the left.
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(("Add", "Sum"), torch.add),
    **dict.fromkeys(("And", "BitwiseAnd"), torch.bitwise_and),
    **dict.fromkeys(("Or", "BitwiseOr"), torch.bitwise_or),
    **dict.fromkeys(("Xor", "BitwiseXor"), torch.bitwise_xor),
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": lambda a, b: a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc"),
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Equal": torch.eq,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
}


def _register(name: str, function: Callable[..., Tensor]) -> None:
    @op(name)
    def translated(*operands: Tensor) -> Tensor:
        return function(*operands) if name in UNARY else reduce(function, operands)


for _name, _function in (UNARY | BINARY).items():
    _register(_name, _function)


def single(value: Value, rank: int) -> Any:
    """As a Python number, if it is one constant that adds no axis."""
    is_single = isinstance(value, Constant) and count_of(value) == 1 and len(value.shape) <= rank
    return value.items[0] if is_single else as_tensor(value)


@op("Mean")
def mean(*operands: Tensor) -> Tensor:
    return reduce(torch.add, operands) / len(operands)


@op("Pow")
def power(x: Tensor, exponent: Value) -> Tensor:
    exponent = single(exponent, x.ndim)
    if isinstance(exponent, Tensor) and exponent.is_floating_point() and not x.is_floating_point():
        return x.double().pow(exponent.double()).round(decimals=6).to(x.dtype)
    is_whole = isinstance(exponent, float) and exponent.is_integer() and exponent > 0
    return x.pow(int(exponent) if is_whole else exponent).to(x.dtype)


@op("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a.remainder(b)


@op("BitShift")
def shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    bits, wide, by = x.element_size() * 8, x.long(), amount.long()
    is_beyond, by = (by < 0) | (by >= bits), by.clamp(0, 63)
    if direction == "LEFT":
        return torch.where(is_beyond, 0, wide << by).to(x.dtype)
    if x.dtype.is_signed:
        return (wide >> torch.where(is_beyond, 63, by)).to(x.dtype)
    filled = (torch.full_like(by, -2) << (63 - by)) if bits == 64 else torch.zeros_like(by)
    return torch.where(is_beyond, 0, (wide >> by) & ~filled).to(x.dtype)


@op("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(condition, x, y)


@op("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@op("Clip")
def clip(x: Tensor, min: Value = None, max: Value = None) -> Tensor:
    low, high = (single(each, 1) for each in (min, max))
    if not (isinstance(low, Tensor) or isinstance(high, Tensor)):
        return x if low is None and high is None else x.clamp(low, high)
    x = x if min is None else x.maximum(as_tensor(min).reshape(()))
    return x if max is None else x.minimum(as_tensor(max).reshape(()))


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(torch_type(to))


@op("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x if x.dtype == like.dtype else as_tensor(x).to(like.dtype)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = torch_type(to)
    return x.view(dtype) if dtype.is_floating_point or x.is_floating_point() else x.to(dtype)


@op("Dropout")
def dropout(x: Value, ratio: Value = 0.5, training_mode: Value = None, *, seed: int = 0, outputs: list[bool]) -> Any:
    if training_mode is not None and not is_all(training_mode, 0) and not is_all(ratio, 0):
        return NotImplemented
    return (x, torch.ones(x.shape, dtype=torch.bool)) if any(outputs[1:]) else x


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@op("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return F.elu(x, alpha) * gamma


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return torch.where(x > alpha, x, 0)


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * torch.sigmoid(x if alpha == 1 else x * alpha)
