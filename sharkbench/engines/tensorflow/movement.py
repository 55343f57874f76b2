"""Ops that move, pick and join elements."""

from collections.abc import Sequence
from typing import Any

import torch

from sharkbench.engines.tensorflow.library import tf
from sharkbench.engines.tensorflow.table import op
from sharkbench.engines.tensorflow.values import Operand, Unsupported, Value, shape_of, tensor


@op("alias", "clone", "detach")
def same(x: Value, **_: Any) -> Value:
    return x


@op("view.default", "_unsafe_view", "squeeze", "unsqueeze")
def view(x: Value, *_: Any, result: torch.Tensor) -> Value:
    return Value.of(x.elements(), result.shape)


@op("permute")
def permute(x: Value, dims: Sequence[int]) -> Value:
    return x.permuted(dims)


@op("expand")
def expand(x: Value, *_: Any, result: torch.Tensor, implicit: bool = False) -> Value:
    return x if x.shape == result.shape else Value.of(tf.broadcast_to(tensor(x), result.shape))


@op("full_like")
def full_like(x: Value, fill_value: float, *, result: torch.Tensor, **_: Any) -> torch.Tensor:
    return torch.full(result.shape, fill_value, dtype=result.dtype)


@op("slice.Tensor")
def sliced(x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Value:
    part = slice(*slice(start, end, step).indices(x.shape[dim]))
    if part == slice(0, x.shape[dim], 1):
        return x
    before = (slice(None),) * x.order.index(dim % len(x.shape))
    return Value.in_order(tensor(x, x.order)[*before, part], x.order)


@op("select.int")
def select(x: Value, dim: int, index: int, *, result: torch.Tensor) -> Value:
    start = index % x.shape[dim]
    return view(sliced(x, dim, start, start + 1), result=result)


@op("split_with_sizes")
def split(x: Value, split_sizes: Sequence[int], dim: int = 0) -> list[Value]:
    parts = tf.split(tensor(x, x.order), list(split_sizes), x.order.index(dim % len(x.shape)))
    return [Value.in_order(each, x.order) for each in parts]


@op("cat")
def cat(tensors: Sequence[Operand], dim: int = 0, *, result: torch.Tensor) -> Value:
    order = next(each.order for each in tensors if isinstance(each, Value))
    parts = [tensor(each, order, result.dtype) for each in tensors if 0 not in shape_of(each)]
    return Value.in_order(tf.concat(parts, order.index(dim % len(order))), order)


@op("constant_pad_nd")
def pad(x: Value, pad: Sequence[int], value: float = 0) -> Value:
    if min(pad) < 0:
        raise Unsupported("with a negative width")
    widths = [[*pad[2 * place : 2 * place + 2]] or [0, 0] for place in reversed(range(len(x.shape)))]
    padded = tf.pad(tensor(x, x.order), [widths[axis] for axis in x.order], constant_values=value or 0)
    return Value.in_order(padded, x.order) if any(pad) else x


@op("embedding")
def embedding(weight: Operand, indices: Operand, *_: Any) -> Value:
    return Value.of(tf.gather(tensor(weight), tensor(indices)))


@op("index.Tensor")
def index(x: Operand, indices: Sequence[Any]) -> Value:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype in (torch.bool, torch.uint8) for each in given.values()):
        raise Unsupported("with a mask")
    places = [tensor(each, dtype=torch.int64) % shape_of(x)[axis] for axis, each in given.items()]
    if len(given) == 1:
        return Value.of(tf.gather(tensor(x), places[0], axis=min(given)))
    if len(given) < len(indices):
        raise Unsupported("with several indices after a slice")
    shape = torch.broadcast_shapes(*map(shape_of, given.values()))
    return Value.of(tf.gather_nd(tensor(x), tf.stack([tf.broadcast_to(each, shape) for each in places], -1)))


@op("gather")
def gather(x: Operand, dim: int, index: Operand, sparse_grad: bool = False) -> Value:
    shape = shape_of(index)
    order = (*(axis for axis in range(len(shape)) if axis != dim % len(shape)), dim % len(shape))
    reached = tensor(x, order)[tuple(slice(shape[axis]) for axis in order[:-1])]
    return Value.in_order(
        tf.gather(reached, tensor(index, order), axis=len(shape) - 1, batch_dims=len(shape) - 1), order
    )
