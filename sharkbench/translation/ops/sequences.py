"""Sequences, as lists of a fixed length, and optionals, as a value or None."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sharkbench.translation.table import op
from sharkbench.translation.values import Constant, Number, Value, as_sizes, as_tensor


@op("SequenceConstruct", "SequenceEmpty")
def construct(*items: Value, dtype: int = 0) -> list[Any]:
    return list(items)


@op("SequenceLength")
def length(items: Value) -> Value:
    return Constant.of(len(items), np.int64)


@op("SequenceAt")
def item_at(items: Value, place: Value) -> Value:
    if isinstance(place, Constant):
        return items[place.items[0]]
    return torch.stack(list(map(as_tensor, items)))[as_tensor(place).long().reshape(1)][0]


@op("SequenceInsert")
def insert(items: Value, item: Value, place: Number | None = None) -> list[Any]:
    return [*items, item] if place is None else [*items[:place], item, *items[place:]]


@op("SequenceErase")
def erase(items: Value, place: Number = -1) -> list[Any]:
    return [each for at, each in enumerate(items) if at != place % len(items)]


@op("SplitToSequence")
def split_to_sequence(x: Tensor, split: Value = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(as_sizes(split) if split.shape else as_sizes(split)[0], axis))


@op("ConcatFromSequence")
def concat_from_sequence(items: Value, *, axis: int, new_axis: int = 0) -> Tensor:
    return (torch.stack if new_axis else torch.cat)(list(map(as_tensor, items)), axis)


@op("SequenceMap")
def map_sequence(*inputs: Value, body: Any) -> tuple[list[Any], ...]:
    rows = [body(*(each[at] if isinstance(each, list) else each for each in inputs)) for at in range(len(inputs[0]))]
    return tuple([row[place] for row in rows] for place in range(len(body.graph.outputs)))


@op("Optional", "OptionalGetElement")
def optional(value: Value = None, *, type: Any = None) -> Value:
    return value


@op("OptionalHasElement")
def has_element(value: Value = None) -> Value:
    return Constant.of(value is not None)
