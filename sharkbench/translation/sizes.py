"""Computes the ops that a graph applies to its shapes, so that a dynamic size stays a formula and is no tensor."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from sharkbench.translation.values import TYPES, Constant, Symbolic, count_of, is_known, known

MAX_ITEMS, MAX_DENOMINATOR = 64, 1024
INTEGERS, FLOATS = (torch.int32, torch.int64), (torch.float32, torch.float64)
# These only move the items of their first input, or for Concat of all.
MOVING = (
    "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose",
    "Unsqueeze",
)  # fmt: skip
# A numerator, which may be symbolic, and a denominator.
Ratio = tuple[Any, int]


class _Unknown(Exception):
    """The op is left to tensors."""


def on_sizes(op: str, inputs: list[Any], attributes: dict[str, Any], fold: Callable[[list[Any]], list[Any]]) -> Any:
    """The outputs, or None. `fold` computes the op on constants."""
    if op == "Concat":
        inputs = list(map(_by_items, inputs)) if any(map(is_known, inputs)) else inputs
    if not any(isinstance(each, Symbolic) for each in inputs):
        return None
    try:
        if op in MOVING:
            count = len(inputs) if op == "Concat" else 1
            return _moved(inputs[:count], inputs[count:], fold)
        if op in ("ReduceProd", "ReduceSum") and len(inputs) == len(inputs[0].shape) == 1:
            ratio = reduce(ARITHMETIC["Mul" if op == "ReduceProd" else "Add"], _ratios(inputs[0]).tolist())
            return [_of_ratios([ratio], (1,) * attributes.get("keepdims", 1), inputs[0].dtype)]
        return [_elementwise(op, inputs, attributes)]
    except _Unknown:
        return None


def _by_items(value: Any) -> Any:
    """A size that was computed from values does not hide the fixed ones that it is joined to."""
    is_sizes = isinstance(value, Tensor) and value.dtype == torch.int64 and value.ndim == 1
    return Symbolic([value[0]], (1,)) if is_sizes and statically_known_true(value.shape[0] == 1) else value


def _moved(data: list[Any], settings: list[Any], fold: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """The op moves each item's place in one list of all."""
    if any(isinstance(each, Tensor) or count_of(each) > MAX_ITEMS for each in data):
        raise _Unknown
    if not all(each is None or isinstance(each, Constant) for each in settings):
        raise _Unknown
    ratios: list[Ratio] = []
    places = []
    for value in data:
        places.append(Constant.of(np.arange(len(ratios), len(ratios) + count_of(value)).reshape(value.shape)))
        ratios += _ratios(value, takes_tensors=True).reshape(-1).tolist()
    if not (results := fold(places + settings)):
        raise _Unknown
    return [_of_ratios([ratios[place] for place in each.items], each.shape, data[0].dtype) for each in results]


def _elementwise(op: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    dtype = inputs[-1].dtype
    if op in ("Cast", "CastLike"):
        dtype, inputs = TYPES.get(attributes["to"]) if op == "Cast" else dtype, inputs[:1]
        function: Any = _truncated if dtype in INTEGERS else lambda ratio: ratio
        if dtype not in (*INTEGERS, *FLOATS):
            raise _Unknown
    elif op in RELATIONS:
        dtype, function = torch.bool, lambda a, b: (_decided(op, a[0] * b[1], b[0] * a[1]), 1)
    elif op in ARITHMETIC and not attributes.get("fmod"):
        function = ARITHMETIC[op]
    else:
        raise _Unknown
    arrays = np.broadcast_arrays(*map(_ratios, inputs))
    if op == "Div" and dtype in INTEGERS:
        function = _quotient
    ratios = [function(*each) for each in zip(*(array.reshape(-1) for array in arrays), strict=True)]
    return _of_ratios(list(map(_truncated, ratios)) if dtype in INTEGERS else ratios, arrays[0].shape, dtype)


def _ratios(value: Any, takes_tensors: bool = False) -> np.ndarray:
    if not (is_known(value) or (takes_tensors and isinstance(value, Symbolic))) or count_of(value) > MAX_ITEMS:
        raise _Unknown
    ratios = np.empty(count_of(value), object)
    for place, item in enumerate(value.items):
        if isinstance(value, Symbolic):
            ratios[place] = item, value.denominator
        elif math.isfinite(item) and Fraction(item).denominator <= MAX_DENOMINATOR:
            ratios[place] = Fraction(item).as_integer_ratio()
        else:
            raise _Unknown
    return ratios.reshape(value.shape)


def _of_ratios(ratios: Sequence[Ratio], shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    common = math.lcm(*(denominator for _, denominator in ratios))
    return known(
        [top if bottom == common else top * (common // bottom) for top, bottom in ratios], shape, dtype, common
    )


def _decided(op: str, one: Any, other: Any) -> bool:
    """Whether two sizes are equal decides ranks and broadcasts, so export may assume that. Its guards are checked."""
    holds = RELATIONS[op](one, other)
    if isinstance(holds, bool) or statically_known_true(holds) or statically_known_true(torch.sym_not(holds)):
        return bool(holds)
    if op != "Equal" or has_free_unbacked_symbols(holds):
        raise _Unknown
    return bool(holds)


def _truncated(ratio: Ratio) -> Ratio:
    top, bottom = ratio
    if bottom == 1:
        return ratio
    return (-(-top // bottom) if statically_known_true(top < 0) else top // bottom), 1


def _divided(one: Ratio, other: Ratio) -> Ratio:
    top, bottom = one[0] * other[1], one[1] * other[0]
    if isinstance(bottom, int) and bottom:
        return (top, bottom) if bottom > 0 else (-top, -bottom)
    if isinstance(bottom, int) or not statically_known_true(top % bottom == 0):
        raise _Unknown
    return top // bottom, 1


def _quotient(one: Ratio, other: Ratio) -> Ratio:
    return _divided(one, other) if isinstance(other[0], int) else (one[0] // other[0], 1)


def _aligned(function: Callable[[Any, Any], Any]) -> Callable[..., Ratio]:
    return lambda *ratios: reduce(lambda a, b: (function(a[0] * b[1], b[0] * a[1]), a[1] * b[1]), ratios)


RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
ARITHMETIC: dict[str, Callable[..., Ratio]] = {
    "Add": _aligned(operator.add),
    "Sub": _aligned(operator.sub),
    "Mod": _aligned(operator.mod),
    "Max": _aligned(torch.sym_max),
    "Min": _aligned(torch.sym_min),
    "Mul": lambda a, b: (a[0] * b[0], a[1] * b[1]),
    "Div": _divided,
    "Neg": lambda a: (-a[0], a[1]),
    "Abs": lambda a: (torch.sym_max(a[0], -a[0]), a[1]),
    "Floor": lambda a: (a[0] // a[1], 1),
    "Ceil": lambda a: ((a[0] + a[1] - 1) // a[1], 1),
    "Where": lambda condition, a, b: a if condition[0] else b,
}
