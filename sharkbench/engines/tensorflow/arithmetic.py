"""Elementwise ops and reductions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from sharkbench.engines.tensorflow.library import tf
from sharkbench.engines.tensorflow.table import op
from sharkbench.engines.tensorflow.values import Operand, Value, elementwise, tensor

# These compute in their result's type.
PLAIN = {
    "abs": tf.abs, "neg": tf.negative, "exp": tf.exp, "log": tf.math.log, "sqrt": tf.sqrt, "rsqrt": tf.math.rsqrt,
    "reciprocal": tf.math.reciprocal, "sin": tf.sin, "cos": tf.cos, "erf": tf.math.erf, "tanh": tf.tanh,
    "sigmoid": tf.sigmoid, "relu": tf.nn.relu, "silu": lambda x: x * tf.sigmoid(x),
    "div.Tensor": tf.realdiv, "div.Scalar": tf.realdiv, "minimum": tf.minimum, "maximum": tf.maximum,
    "logical_not": tf.logical_not, "logical_and": tf.logical_and, "logical_or": tf.logical_or,
}  # fmt: skip
# Each has one function for booleans, and one for numbers.
BY_TYPE = {
    "mul": (tf.logical_and, tf.multiply),
    "bitwise_and": (tf.logical_and, tf.bitwise.bitwise_and),
    "bitwise_or": (tf.logical_or, tf.bitwise.bitwise_or),
    "bitwise_not": (tf.logical_not, tf.bitwise.invert),
}
COMPARISONS = {
    "eq": tf.equal, "ne": tf.not_equal, "lt": tf.less, "le": tf.less_equal, "gt": tf.greater, "ge": tf.greater_equal,
}  # fmt: skip
REDUCTIONS = {"mean": tf.reduce_mean, "sum": tf.reduce_sum, "amax": tf.reduce_max, "any": tf.reduce_any}


def _in_type_of(result: torch.Tensor, function: Callable[..., Any], *operands: Operand) -> Value:
    return elementwise(function, operands, [result.dtype] * len(operands))


def _plain(for_booleans: Callable[..., Any], for_numbers: Callable[..., Any]) -> Callable[..., Value]:
    def translate(*operands: Operand, result: torch.Tensor) -> Value:
        return _in_type_of(result, for_booleans if result.dtype == torch.bool else for_numbers, *operands)

    return translate


def _comparison(function: Callable[..., Any]) -> Callable[..., Value]:
    def translate(*operands: Operand) -> Value:
        left, right = (
            torch.empty(each.shape, dtype=each.dtype, device="meta") if isinstance(each, Value) else each
            for each in operands
        )
        return elementwise(function, operands, [torch.result_type(left, right)] * 2)

    return translate


def _reduction(function: Callable[..., Any]) -> Callable[..., Value]:
    def translate(
        x: Value, dim: Sequence[int] | int | None = None, keepdim: bool = False, *, result: torch.Tensor, **_: Any
    ) -> Value:
        axes = [dim] if isinstance(dim, int) else dim or x.order
        places = [x.order.index(axis % len(x.shape)) for axis in axes if x.shape]
        kept = Value.in_order(function(tensor(x, x.order, result.dtype), places, keepdims=True), x.order)
        return kept if keepdim else Value.of(kept.elements(), result.shape)

    return translate


for _name, _function in PLAIN.items():
    op(_name)(_plain(_function, _function))
for _name, _functions in BY_TYPE.items():
    op(_name)(_plain(*_functions))
for _name, _function in COMPARISONS.items():
    op(_name)(_comparison(_function))
for _name, _function in REDUCTIONS.items():
    op(_name)(_reduction(_function))


@op("add")
def add(x: Operand, other: Operand, alpha: float = 1, *, result: torch.Tensor) -> Value:
    return _in_type_of(result, lambda a, b: a + (b if alpha == 1 else b * alpha), x, other)


@op("sub")
def sub(x: Operand, other: Operand, alpha: float = 1, *, result: torch.Tensor) -> Value:
    return _in_type_of(result, lambda a, b: a - (b if alpha == 1 else b * alpha), x, other)


@op("pow")
def power(x: Operand, exponent: Operand, *, result: torch.Tensor) -> Value:
    return _in_type_of(result, tf.pow, x, exponent)


@op("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    return elementwise(lambda a: tf.nn.gelu(a, approximate == "tanh"), [x], [x.dtype])


@op("clamp.default")
def clamp(x: Value, min: float | None = None, max: float | None = None, *, result: torch.Tensor) -> Value:
    def clamped(a: Any) -> Any:
        if (min, max) == (0, 6):
            return tf.nn.relu6(a)
        a = a if min is None else tf.maximum(a, min)
        return a if max is None else tf.minimum(a, max)

    return _in_type_of(result, clamped, x)


@op("hardtanh")
def hardtanh(x: Value, min_val: float = -1, max_val: float = 1, *, result: torch.Tensor) -> Value:
    return clamp(x, min_val, max_val, result=result)


@op("where.self")
def where(condition: Operand, x: Operand, other: Operand, *, result: torch.Tensor) -> Value:
    return elementwise(tf.where, (condition, x, other), (torch.bool, result.dtype, result.dtype))


@op("_to_copy")
def to_type(x: Value, *, result: torch.Tensor, **_: Any) -> Value:
    return _in_type_of(result, lambda a: a, x)


@op("cumsum")
def cumsum(x: Value, dim: int, *, result: torch.Tensor, **_: Any) -> Value:
    return Value.of(tf.cumsum(tensor(x, dtype=result.dtype), dim))


@op("argmax")
def argmax(x: Value, dim: int | None = None, keepdim: bool = False, *, result: torch.Tensor) -> Value:
    places = tf.argmax(tf.reshape(tensor(x), [-1])) if dim is None else tf.argmax(tensor(x), dim)
    return Value.of(places, result.shape)


@op("_softmax")
def softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    return Value.of(tf.nn.softmax(tensor(x), dim))


@op("_log_softmax")
def log_softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    return Value.of(tf.nn.log_softmax(tensor(x), dim))
