"""What each named op computes, in PyTorch, and the torch ops that rewrites leave in a graph for them."""

import math
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.ops import cells, schemas
from sharkbench.ops import op as declared
from sharkbench.ops.formula import evaluate
from sharkbench.ops.winograd import TAPS, transforms

HALVES = (torch.float16, torch.bfloat16)
TORCH_TYPES: dict[Any, str] = {
    declared.Tensor: "Tensor",
    declared.Tensor | None: "Tensor?",
    declared.Ints: "SymInt[]",
    int: "SymInt",
}
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "max": torch.clamp_min,
    "min": torch.clamp_max,
    "abs": torch.abs,
    "sigmoid": torch.sigmoid,
    "gelu": F.gelu,
    "tanh": torch.tanh,
    "erf": torch.erf,
}
# The elementwise functions that are no op of ATen's.
UNNAMED_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "frexp_exponent": lambda x: x.frexp().exponent.to(x.dtype),
    "frexp_mantissa": lambda x: x.frexp().mantissa,
    "lowest_byte": lambda x: x & 255,
    "trigamma": partial(torch.polygamma, 1),
    "trunc_divide": partial(torch.div, rounding_mode="trunc"),
}


def define(
    schema: type[declared.Op],
    meaning: Callable[[Any], Any],
    channels: Callable[[Any], int] | None = None,
    is_like_x: bool = False,
    shapes: Callable[[Any], list[Any]] | None = None,
    results: int = 1,
    fake: Callable[..., Tensor] | None = None,
) -> torch._ops.OpOverload:
    """Makes a torch op. `meaning` gets an instance of the schema, with its 16-bit tensors widened.

    With `channels`, the size of its last axis, its shape is the schema's, in simpler formulas than the meaning's.
    `shapes` gives that of each of its `results`. `fake` makes an empty result of the operands, in any type.
    """

    def empty(op: Any) -> Tensor:
        assert channels
        shapes = {name: each.shape for name, each in vars(op).items() if isinstance(each, Tensor)}
        return op.x.new_empty(replace(op, **shapes).dynamic_shape((channels(op),)))

    def empties(op: Any) -> Any:
        assert shapes
        tensors = tuple(next(iter(vars(op).values())).new_empty(shape) for shape in shapes(op))
        return tensors if results > 1 else tensors[0]

    def call(meaning: Callable[[Any], Any], *operands: Any) -> Any:
        given = schema.by_name(operands)
        dtype = (operands[0] if given.get("residual") is None else given["residual"]).dtype
        widened = {name: each.float() for name, each in given.items() if getattr(each, "dtype", None) in HALVES}
        result = meaning(schema(**given | widened))
        if results > 1:
            return tuple(each.contiguous() for each in result)
        return result.contiguous().to(dtype) if dtype in HALVES else result.contiguous()

    types: dict[str, Any] = {each.name: each.type for each in fields(schema)}
    operands = ", ".join(f"{TORCH_TYPES.get(type_) or type_.__name__} {name}" for name, type_ in types.items())
    name, returns = f"sharkbench::{schema.op_name}", f"({', '.join(['Tensor'] * results)})"
    op = torch.library.custom_op(name, partial(call, meaning), mutates_args=(), schema=f"({operands}) -> {returns}")
    shaped = partial(call, empty if channels else empties if shapes else meaning)
    op.register_fake((lambda x, *_: x.new_empty(x.shape)) if is_like_x else fake or shaped)
    return getattr(torch.ops.sharkbench, schema.op_name).default


def finish(sums: Tensor, op: Any) -> Tensor:
    for addend in (op.bias, getattr(op, "residual", None)):
        sums = sums if addend is None else sums + addend
    return evaluate(op.activation, sums, FUNCTIONS)


def channels_first(image: Tensor, padding: declared.Ints = (), fill: float = 0.0) -> Tensor:
    image = image.permute(0, 3, 1, 2)
    return F.pad(image, [*padding[2:], *padding[:2]], value=fill) if padding else image


def _fake_quantise(op: Any) -> Tensor:
    step, least = op.grid
    return (op.x / step).round().clamp(least, least + 255) * step


def _dynamic_grid(op: schemas.DynamicGrid) -> Tensor:
    low, high = op.x.amin().clamp(max=0), op.x.amax().clamp(min=0)
    step = torch.where(high == low, 1, (high - low) / 255)
    return torch.stack([step, (low / step).round().clamp(-255, 0)])


def _matmul(given: declared.Op) -> Tensor:
    op = schemas.AnyMatmul(**vars(given))
    op, weight = op if op.grid is None else replace(op, x=_fake_quantise(op)), op.weight.float()
    if op.scales is not None:
        by_channel = op.scales.T.repeat_interleave(weight.shape[-1] // len(op.scales), 1)
        weight = weight * by_channel.reshape(len(weight), *[1] * (weight.ndim - 2), -1)
    if weight.ndim == 2:
        return finish(F.linear(op.x if op.smoothing is None else op.x * op.smoothing, weight), op)
    sums = F.conv2d(channels_first(op.x), channels_first(weight), None, op.stride, 0, op.dilation, op.groups)
    return finish(sums.permute(0, 2, 3, 1), op)


def _depthwise(op: schemas.Depthwise) -> Tensor:
    weight = channels_first(op.filters.float().permute(2, 0, 1)[..., None])
    sums = F.conv2d(channels_first(op.x, op.padding), weight, None, op.stride, 0, op.dilation, len(weight))
    return finish(sums.permute(0, 2, 3, 1), op)


def _max_pool(op: schemas.MaxPool) -> Tensor:
    padded = channels_first(op.x, op.padding, -math.inf)
    return F.max_pool2d(padded, op.window, op.stride, 0, op.dilation).permute(0, 2, 3, 1)


def _winograd_input(op: schemas.WinogradInput) -> Tensor:
    padded, side, size = channels_first(op.x, op.padding), op.outputs, op.outputs + TAPS - 1
    height, width = (extent - TAPS + 1 for extent in padded.shape[2:])
    patches = F.pad(padded, [0, -width % side, 0, -height % side]).unfold(2, size, side).unfold(3, size, side)
    matrix = op.x.new_tensor(transforms(side).input.tolist())
    return (matrix @ patches @ matrix.T).movedim(1, -1).flatten(3)


def _winograd_output(op: schemas.WinogradOutput) -> Tensor:
    size, matrix = op.outputs + TAPS - 1, op.x.new_tensor(transforms(op.outputs).output.tolist())
    tiles = matrix @ op.x.unflatten(3, (size, size, -1)).movedim(-1, 3) @ matrix.T
    image = tiles.permute(0, 1, 4, 2, 5, 3).flatten(3, 4).flatten(1, 2)
    return finish(image[:, : op.image_size[0], : op.image_size[1]], op)


def _points(op: schemas.WinogradInput | schemas.WinogradOutput) -> int:
    return (op.outputs + TAPS - 1) ** 2


def _group_norm(op: schemas.GroupNorm) -> Tensor:
    return finish(F.group_norm(op.x.mT.contiguous(), op.groups, op.gain, None, op.eps).mT, op)


def attention_rows(op: schemas.Attention) -> list[Tensor]:
    """The queries, the keys and the values, each as [batch, heads, rows, features]."""
    batch, heads, queries, keys, depth, width = op.sizes

    def rows(tensor: Tensor, layout: declared.Ints, count: int, features: int) -> Tensor:
        return tensor.flatten().clone().as_strided((batch, heads, count, features), (*layout[1:], 1), layout[0])

    operands = (op.query, op.key, op.value), (op.query_layout, op.key_layout, op.value_layout)
    return list(map(rows, *operands, (queries, keys, keys), (depth, depth, width)))


def _attention(op: schemas.Attention) -> Tensor:
    query, key, value = attention_rows(op)
    scores = query @ key.mT * op.scale
    scores = scores if op.mask is None else scores + op.mask.mT
    weights = scores.softmax(-1)
    if op.zero_if_all_masked:
        weights = weights.masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    return (weights @ value).transpose(1, 2)


def _recurrence(op: schemas.Recurrence) -> Tensor:
    gates, state, outputs = schemas.GATES[op.cell], list(op.start), []
    for given in op.x.flip(0) if op.is_reversed else op.x:
        recurrent = F.linear(state[0], op.weight, op.bias)
        state = cells.step(op.cell, given.chunk(gates, 1), recurrent.chunk(gates, 1), state, FUNCTIONS)
        outputs.append(state[0])
    return torch.stack([*(outputs[::-1] if op.is_reversed else outputs), *state])


def _elementwise(op: schemas.Elementwise) -> Tensor:
    function = UNNAMED_FUNCTIONS.get(op.function) or getattr(torch.ops.aten, op.function)
    return function(op.x) if op.y is None else function(op.x, op.y)


def _scatter(op: schemas.Scatter) -> Tensor:
    places = op.places[:, None].expand(op.rows.shape)
    return op.x.scatter_reduce(0, places, op.rows, op.reduce) if op.reduce else op.x.scatter(0, places, op.rows)


LINEAR, CONV, QUANTISED_LINEAR, QUANTISED_CONV, INTEGER_LINEAR, INTEGER_CONV, SMOOTHED_LINEAR = (
    define(each, _matmul, lambda op: len(op.weight)) for each in schemas.MATMULS
)
FAKE_QUANTISE = define(schemas.FakeQuantise, _fake_quantise, is_like_x=True)
DYNAMIC_GRID = define(schemas.DynamicGrid, _dynamic_grid)
DEPTHWISE = define(schemas.Depthwise, _depthwise, lambda op: op.x.shape[3])
MAX_POOL = define(schemas.MaxPool, _max_pool, lambda op: op.x.shape[3])
WINOGRAD_INPUT = define(schemas.WinogradInput, _winograd_input, lambda op: op.x.shape[3] * _points(op))
WINOGRAD_OUTPUT = define(schemas.WinogradOutput, _winograd_output, lambda op: op.x.shape[3] // _points(op))
LAYER_NORM = define(schemas.LayerNorm, lambda op: F.layer_norm(op.x, op.x.shape[1:], op.gain, op.bias, op.eps))
RMS_NORM = define(schemas.RmsNorm, lambda op: F.rms_norm(op.x, op.x.shape[1:], op.gain, op.eps))
GROUP_NORM = define(schemas.GroupNorm, _group_norm, lambda op: op.x.shape[2])
ATTENTION = define(schemas.Attention, _attention)
BARRIER = define(schemas.Barrier, lambda op: op.x.clone())
ELEMENTWISE = define(schemas.Elementwise, _elementwise, is_like_x=True)
BIT_CAST = define(schemas.BitCast, lambda op: op.x.clone().view(getattr(torch, op.dtype)))
SCATTER = define(schemas.Scatter, _scatter, is_like_x=True)
STACK_ROW = define(schemas.StackRow, lambda op: op.stack.select_scatter(op.row, 0, op.number))
RECURRENCE = define(schemas.Recurrence, _recurrence, lambda op: op.weight.shape[1])
# State lives in the compiled module, so in PyTorch these only hand their operand on.
READ_STATE = define(schemas.ReadState, lambda op: op.start.clone())
WRITE_STATE = define(schemas.WriteState, lambda op: op.x.clone())
REFUSE_INDEX = define(schemas.RefuseIndex, lambda op: op.number.clone())
torch.fx.node.has_side_effect(REFUSE_INDEX)
