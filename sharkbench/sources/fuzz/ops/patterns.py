"""The runs of ops that our rewrites look for, as models spell them, and near misses that a rewrite must leave alone."""

import math

import numpy as np
import torch

from sharkbench.sources.fuzz.builder import FP32, NONZERO, Builder, Domain, fixed, is_fixed
from sharkbench.sources.fuzz.evaluation import Value
from sharkbench.sources.fuzz.ops import Family
from sharkbench.sources.fuzz.ops.layers import call, convolution_of, image, linear_of, norm_of, rows
from sharkbench.sources.fuzz.program import SETS, Size

PATTERNS = op = Family()
WIDE = (64, 81, 96, 127, 130)
ACTIVATIONS = {
    "relu": "torch.relu({0})",
    "relu6": "F.relu6({0})",
    "gelu": "F.gelu({0})",
    "gelu_tanh": "F.gelu({0}, approximate='tanh')",
    "silu": "F.silu({0})",
    "hardswish": "F.hardswish({0})",
    "leaky_relu": "F.leaky_relu({0}, 0.2)",
    "tanh": "torch.tanh({0})",
    "sigmoid": "torch.sigmoid({0})",
    "clamp": "{0}.clamp(-0.5, 1.5)",
    "spelt_gelu": "{0} * 0.5 * (1.0 + torch.erf({0} / 1.4142135623730951))",
    "spelt_gelu_tanh": "0.5 * {0} * (1.0 + torch.tanh(0.7978845608028654 * ({0} + 0.044715 * {0} ** 3)))",
    "quick_gelu": "{0} * torch.sigmoid(1.702 * {0})",
    "squared_relu": "torch.relu({0}) ** 2",
    "softsign": "{0} / (1 + {0}.abs())",
}


def _mix(b: Builder, name: str, code: str, *operands: Value) -> Value:
    return b.emit(name, code, *operands, accuracy="rounded")


def _activated(b: Builder, x: Value) -> Value:
    name = b.one_of(*ACTIVATIONS)
    return b.emit(name, ACTIVATIONS[name], x, accuracy="approximate")


def _epilogue(b: Builder, y: Value, axis: int) -> Value:
    """Biases, scales, residuals and activations, in any order. Some vectors lie along another axis."""
    for _ in range(b.between(1, 3)):
        along = b.axis(y, is_fixed) if b.chance(0.15) else axis
        vector = (fixed(y.shape[along]), *[1] * (y.rank - 1 - along % y.rank))
        if b.chance(0.35):
            y = _activated(b, y)
        else:
            name, sign = b.one_of(("add", "+"), ("add", "+"), ("add", "+"), ("mul", "*"), ("mul", "*"), ("sub", "-"))
            other = b.weight(*vector) if b.chance() else b.broadcast(y.shape, y.dtype)
            y = _mix(b, name, f"{{0}} {sign} {{1}}", *b.rng.sample([y, other], 2))
    return y


@op(4)
def dense(b: Builder) -> Value:
    y = rows(b)
    for _ in range(b.between(1, 2)):
        y = _epilogue(b, linear_of(b, y), -1)
    return y


@op()
def gated(b: Builder) -> Value:
    x, width = rows(b), b.size()
    gate, up = _activated(b, linear_of(b, x, width)), linear_of(b, x, width)
    return linear_of(b, _mix(b, "mul", "{0} * {1}", gate, up))


@op(2)
def block_and_row(b: Builder) -> Value:
    """A classifier reads one token, so the other rows need not be computed."""
    x = rows(b, (3,))
    y = linear_of(b, _activated(b, linear_of(b, x)), fixed(x.shape[-1]))
    y = _mix(b, "add", "{0} + {1}", x, y)
    y = call(b, "layer_norm", f"F.layer_norm({{}}, [{x.shape[-1]}])", y) if b.chance() else y
    return b.emit("slice", f"{{0}}[{b.one_of(':, 0', ':, -1', ':, :1', ':, 1', ':, -2:', '0', '..., 0')}]", y)


@op(5)
def convolution_block(b: Builder) -> Value:
    """Pointwise, depthwise and 3 by 3 convolutions, and at times one that is wide enough for Winograd."""
    if is_wide := b.chance(0.25):
        y = image(b, 2, 10, b.one_of(*WIDE))
        y = convolution_of(b, y, b.one_of(*WIDE), 1, [3, 3], f", 1, {[b.between(0, 2), b.one_of(1, 1, 0, 2)]}")
        y = _epilogue(b, y, 1) if b.chance(0.7) else y
    else:
        y = image(b, b.one_of(1, 2, 2, 2))
    for _ in range(b.between(0, 1) if is_wide else b.between(1, 3)):
        channels, is_depthwise = fixed(y.shape[1]), b.chance(0.3)
        taps = b.one_of(3, 3, 5, 7) if is_depthwise else b.one_of(1, 3, 3)
        outputs = channels if is_depthwise or b.chance(0.4) else b.size(97)
        settings = f", {b.one_of(1, 1, 1, 2)}, {b.one_of(taps // 2, taps // 2, 0)}"
        if b.chance(0.15):
            y = b.emit("pad", f"F.pad({{0}}, {[b.between(0, 1) for _ in range(2 * y.rank - 4)]})", y)
        y = convolution_of(b, y, outputs, channels if is_depthwise else 1, [taps] * (y.rank - 2), settings)
        y = norm_of(b, y) if b.chance(0.4) else y
        y = _epilogue(b, y, 1) if b.chance(0.7) else y
    if y.rank == 4 and b.chance(0.3):
        return b.emit(
            "max_pool2d", f"F.max_pool2d({{0}}, {b.one_of('2', '3, 2, 1', '3, 1, 1', '2, ceil_mode=True')})", y
        )
    return y


@op()
def channels_last(b: Builder) -> Value:
    """As in ConvNeXt and a ViT's patches: a convolution's result goes on as rows."""
    x, taps = image(b, 2, 4), b.one_of(1, 2, 4)
    y = convolution_of(b, x, b.size(67), 1, [taps, taps], f", {taps}")
    y = b.emit("permute", b.one_of("{0}.permute(0, 2, 3, 1)", "{0}.flatten(2).transpose(1, 2)"), y)
    y = call(b, "layer_norm", f"F.layer_norm({{}}, [{y.shape[-1]}])", y) if b.chance() else y
    return b.emit("permute", "{0}.movedim(-1, 1)", linear_of(b, y))


@op(3)
def spelt_norm(b: Builder) -> Value:
    x = rows(b, (2, 3, 3, 4))
    over = f"{b.axis(x) if b.chance(0.15) else -1}, keepdim=True"
    if b.chance():
        x = _mix(b, "sub", "{0} - {1}", x, _mix(b, "mean", f"{{0}}.mean({over})", x))
    squares = _mix(b, "pow", b.one_of("{0} ** 2", "{0} * {0}", "{0}.square()", "{0}.pow(2.0)", "{0}.abs()"), x)
    variance, eps = _mix(b, "mean", f"{{0}}.mean({over})", squares), b.one_of(1e-6, 1e-5, 0.1)
    spelling = b.one_of(
        f"{{0}} * torch.rsqrt({{1}} + {eps})",
        f"{{0}} / torch.sqrt({{1}} + {eps})",
        f"{{0}} * ({{1}} + {eps}) ** -0.5",
        f"{{0}} / ({{1}}.sqrt() + {eps})",
    )
    y = _mix(b, "normalise", spelling, x, variance)
    return _epilogue(b, y, -1) if b.chance(0.8) else y


def _heads(b: Builder, batch: Size, heads: int, length: Size, depth: int) -> Value:
    """Given so, or split from a projection's rows."""
    if b.chance():
        return b.shaped([batch, heads, length, depth], torch.float32, Domain(-2, 2))
    y = linear_of(b, b.shaped([batch, length, b.one_of(5, 16, 33)], torch.float32, Domain(-4, 4)), heads * depth)
    return b.emit("heads", f"{{0}}.unflatten(-1, [{heads}, {depth}]).transpose(1, 2)", y)


def _mask(b: Builder, shape: list[Size]) -> Value:
    """Each query keeps its first key."""
    mask = b.leaf([1 if b.chance(0.4) else size for size in shape[b.between(0, 2) : -1]] + shape[-1:], torch.bool)
    for tensor in mask.tensors:
        tensor[..., :1] = True
    return mask


@op(6)
def attention(b: Builder) -> Value:
    batch, heads, depth, queries = b.free_size(3), b.size(5), b.size(65), b.free_size(67)
    keys, groups = queries if b.chance() else b.free_size(129), b.one_of(1, 1, 1, 2)
    query, key = _heads(b, batch, heads * groups, queries, depth), _heads(b, batch, heads, keys, depth)
    value, shape = (
        _heads(b, batch, heads, keys, b.one_of(depth, depth, b.size(65))),
        [batch, heads * groups, queries, keys],
    )
    scale = b.one_of(1 / math.sqrt(max(depth, 1)), 0.25)
    if b.chance():
        mask = b.one_of(None, None, _mask, lambda b, shape: b.broadcast(shape, torch.float32))
        settings = f"is_causal={not mask and b.chance()}, scale={b.one_of(None, scale)}, enable_gqa={groups > 1}"
        code = f"F.scaled_dot_product_attention({{}}, {{}}, {{}}, {{}}, {settings})"
        y = call(b, "attention", code, query, key, value, mask and mask(b, shape))
    else:
        if groups > 1:
            key, value = (b.emit("repeat_interleave", "{0}.repeat_interleave(2, 1)", each) for each in (key, value))
        spelling = b.one_of(f"{{}} @ {{}}.mT * {scale}", f"({{}} * {scale}) @ {{}}.mT", f"{{}} @ {{}}.mT / {1 / scale}")
        y = call(b, "matmul", "{} @ {}", _weights_of(b, call(b, "scores", spelling, query, key), shape), value)
    if b.chance():
        y = b.emit("heads", "{0}.transpose(1, 2).flatten(2)", y)
        return linear_of(b, y) if b.chance() else y
    return y


def _weights_of(b: Builder, scores: Value, shape: list[Size]) -> Value:
    if b.chance(0.3):
        scores = _mix(
            b, *b.one_of(("add", "{0} + {1}"), ("sub", "{0} - {1}")), scores, b.broadcast(shape, scores.dtype)
        )
    if b.chance(0.1):
        scores = call(b, "tanh", "torch.tanh({} / 2) * 2", scores)
    softmax = f"softmax({b.one_of(-1, -1, -1, -1, 3, -2)})"
    if b.chance(0.4):
        return call(b, "softmax", f"{{}}.{softmax}", scores)
    fill = b.one_of("-torch.inf", "torch.finfo(torch.float32).min", -1e9, -1e4, -2.0)
    masked = b.one_of(
        f"{{0}}.masked_fill(~{{1}}, {fill})",
        f"torch.where({{1}}, {{0}}, {fill})",
        f"({{0}} + torch.where({{1}}, 0.0, {fill}))",
    )
    return b.emit("masked_softmax", f"{masked}.softmax(-1)", scores, _mask(b, shape), accuracy="approximate")


@op()
def rotary(b: Builder) -> Value:
    x = b.tensor(
        FP32, (3, 4), where=lambda x: x.shape[-1] in range(2, 300, 2), shape=lambda: [*b.shape(3, 200), 2 * b.size(33)]
    )
    half = fixed(x.shape[-1]) // 2
    turned = b.emit("rotate_half", f"torch.cat([-{{0}}[..., {half}:], {{0}}[..., :{half}]], -1)", x)
    cos, sin = (b.broadcast(x.shape[-2:], x.dtype) for _ in range(2))
    return _mix(b, "rotary", "{0} * {1} + {2} * {3}", x, cos, turned, sin)


@op()
def quantised_linear(b: Builder) -> Value:
    """The step is a power of two, so that dividing by it is exact."""
    x, outputs, step, zero = rows(b), b.size(), b.one_of(1 / 64, 1 / 16), b.one_of(0, 100, 128)
    if b.chance(0.6):
        step_, zero_ = f"torch.full((), {step})", f"torch.full((), {zero}.0)"
        code = f"((({{0}} / {step_}).round() + {zero_}).clamp(0, 255).to(torch.uint8).float() - {zero_}) * {step_}"
        x = b.emit("fake_quantise", code, x)
    integers = b.given(
        [np.random.default_rng(b.rng.getrandbits(32)).integers(-128, 128, (fixed(x.shape[-1]), outputs), np.int8)]
        * SETS,
        True,
    )
    scales = b.weight(b.one_of(1, outputs), fan_in=5000 * fixed(x.shape[-1]), domain=NONZERO)
    return call(b, "integer_matmul", "{} @ ({}.float() * {})", x, integers, scales)
