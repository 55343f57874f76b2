"""Strategies for small layers of awkward sizes, and the check of many at once. Compiling is what takes the time."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

from sharkbench.frontend.cache_ops import CACHED_ATTENTION, ROUTED_LINEAR
from tests.support import Function, workload

SIZES = st.sampled_from([1, 2, 3, 5, 7, 16, 17, 31, 64, 67, 151])
CHANNELS = st.sampled_from([2, 3, 8, 19, 64, 70, 151])
ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu spelt out": lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu by erf": lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "softsign": F.softsign,
    "tanh": torch.tanh,
    "1 - x": lambda x: 1 - x,
}


@dataclass
class Layer:
    """`function` takes the module and then the inputs, which have these shapes."""

    function: object
    shapes: list
    parts: dict = field(default_factory=dict)


def drawn(*strategies):
    """Makes a function of plain values into a strategy for its Layer, which is built once the seed is set."""

    def decorate(make):
        return st.tuples(*strategies).map(lambda values: (make, values))

    return decorate


def some(strategy, count):
    """Seeded, distinct examples for one module. Hypothesis starts with the simplest, which is not worth compiling."""
    found = {}

    @settings(max_examples=4 * count, phases=[Phase.generate])
    @given(strategy)
    def collect(example):
        found[repr(example)] = example

    collect()
    return list(found.values())[1:][:: max(len(found) // count - 1, 1)][:count]


def workload_of_all(recipes, **options):
    torch.manual_seed(0)
    layers = [make(*values) for make, values in recipes]
    modules = nn.ModuleList(Function(layer.function, **layer.parts) for layer in layers)

    def forward(module, *tensors):
        remaining = iter(tensors)
        return [each(*[next(remaining) for _ in layer.shapes]) for each, layer in zip(module.all, layers, strict=True)]

    return workload(
        Function(forward, all=modules), tuple(torch.randn(s) for layer in layers for s in layer.shapes), **options
    )


def trained(norm):
    for tensor in (norm.weight, norm.bias, getattr(norm, "running_mean", None)):
        if tensor is not None:
            nn.init.normal_(tensor)
    if hasattr(norm, "running_var"):
        nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def ended(layer, shape, ending):
    has_residual, activation = ending

    def forward(module, x, residual=None):
        y = module.layer(x) + residual if has_residual else module.layer(x)
        return ACTIVATIONS[activation](y) if activation else y

    shapes = [shape, layer(torch.zeros(shape)).shape] if has_residual else [shape]
    return Layer(forward, shapes, {"layer": layer})


ENDINGS = st.tuples(st.booleans(), st.sampled_from([None, *ACTIVATIONS]))
BATCHES = st.integers(1, 3)


@drawn(SIZES | st.just(301), SIZES | st.sampled_from([640, 2200, 4099]), SIZES | st.just(900), st.booleans(), ENDINGS)
def linears(rows, depth, columns, bias, ending):
    return ended(nn.Linear(depth, columns, bias), (rows, depth), ending)


def image_for(batch, channels, window, dilation, spare):
    return (batch, channels, *[(k - 1) * d + more for k, d, more in zip(window, dilation, spare, strict=False)])


WINDOWS = st.tuples(pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2))


@drawn(st.integers(1, 2), st.sampled_from([1, 1, 2, 5]), CHANNELS, CHANNELS, WINDOWS, BATCHES, pairs(1, 14), ENDINGS)
def convolutions(rank, groups, inputs, outputs, settings, batch, spare, ending):
    window, stride, padding, dilation = (each[:rank] for each in settings)
    layer = (nn.Conv1d, nn.Conv2d)[rank - 1](
        groups * inputs, groups * outputs, window, stride, padding, dilation, groups
    )
    return ended(layer, image_for(batch, groups * inputs, window, dilation, spare), ending)


@drawn(CHANNELS, WINDOWS, pairs(0, 2), st.booleans(), BATCHES, pairs(1, 14), ENDINGS)
def depthwise(channels, settings, lopsided, bias, batch, spare, ending):
    layer = nn.Sequential(nn.ZeroPad2d(lopsided * 2), nn.Conv2d(channels, channels, *settings, channels, bias))
    return ended(layer, image_for(batch, channels, settings[0], settings[3], spare), ending)


@drawn(CHANNELS, WINDOWS, st.booleans(), BATCHES, pairs(1, 14))
def max_pools(channels, settings, ceil_mode, batch, spare):
    window, stride, padding, dilation = settings
    padding = [min(pad, size // 2) for pad, size in zip(padding, window, strict=True)]
    layer = nn.MaxPool2d(window, stride, padding, dilation, ceil_mode=ceil_mode)
    return ended(layer, image_for(batch, channels, window, dilation, [more + 1 for more in spare]), (False, None))


@drawn(st.sampled_from([(2, 13, 19), (1, 25, 22), (1, 11, 12), (3, 9, 10)]), pairs(90, 131), pairs(1, 2), ENDINGS)
def three_by_threes(image, channels, padding, ending):
    return ended(nn.Conv2d(*channels, 3, padding=padding), (image[0], channels[0], *image[1:]), ending)


@drawn(SIZES, st.lists(CHANNELS, min_size=1, max_size=2), st.booleans(), st.booleans(), st.sampled_from([0, 30]))
def layer_norms(rows, shape, gain, bias, shift):
    norm = trained(nn.LayerNorm(shape, 1e-3, gain, bias))
    return Layer(lambda m, x: m.norm(x + shift), [(rows, *shape)], {"norm": norm})


def spelt_out(query, key, value, mask):
    scores = query @ key.transpose(-1, -2) / math.sqrt(query.shape[-1])
    if mask is not None:
        scores = scores.masked_fill(~mask, torch.finfo().min) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1) @ value


MASKS = st.none() | st.tuples(st.booleans(), st.booleans(), st.booleans(), st.sampled_from(["added", "boolean"]))
FEATURES = st.sampled_from([1, 5, 16, 26, 64, 80])


@drawn(BATCHES, st.integers(1, 3), SIZES, SIZES | st.just(230), FEATURES, FEATURES, MASKS, st.booleans(), st.booleans())
def attentions(batch, heads, queries, keys, depth, width, mask, is_spelt_out, is_joined):
    def forward(_, query, memory, given=None):
        key, value = memory.split([heads * depth, heads * width], -1)
        query, key, value = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in (query, key, value))
        if mask and mask[-1] == "boolean":
            given = given > 0
        result = (spelt_out if is_spelt_out else F.scaled_dot_product_attention)(query, key, value, given)
        return result.transpose(1, 2).flatten(2) if is_joined else result

    shapes = [(batch, queries, heads * depth), (batch, keys, heads * (depth + width))]
    if mask:
        shapes.append((*[size if full else 1 for size, full in zip((batch, heads, queries), mask, strict=False)], keys))
    return Layer(forward, shapes)


NARROW = st.sampled_from([torch.bfloat16, torch.float16])


def rounded(module, dtype):
    return module.to(dtype).float()


@drawn(st.sampled_from([1, 2, 4, 5, 67]), SIZES | st.just(2200), SIZES | st.just(900), NARROW, ENDINGS)
def narrow_linears(rows, depth, columns, dtype, ending):
    return ended(rounded(nn.Linear(depth, columns), dtype), (rows, depth), ending)


@drawn(SIZES, SIZES.filter(lambda width: width > 1), st.sampled_from([None, lambda w: w, lambda w: 1 + w]))
def rms_norms(rows, width, gain):
    def forward(module, x):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return gain(module.weight) * x if gain else x

    return Layer(forward, [(2, rows, width)], {"weight": nn.Parameter(torch.randn(width))})


@drawn(
    st.sampled_from([1, 3, 32]),
    st.sampled_from([1, 10, 37]),
    st.sampled_from([(7,), (5, 9), (53, 41)]),
    st.booleans(),
    st.sampled_from([F.silu, F.gelu, torch.clone]),
)
def group_norms(groups, width, sides, is_affine, activate):
    layer = nn.GroupNorm(groups, groups * width, affine=is_affine)
    for weight in layer.parameters():
        nn.init.normal_(weight)
    return Layer(lambda m, x: activate(m.layer(x + 5)), [(2, groups * width, *sides)], {"layer": layer})


def integers(tensor):
    return nn.Parameter(tensor, requires_grad=False)


HEADS = st.sampled_from([(1, 1), (6, 2), (9, 3), (16, 1)])
FEATURES = st.sampled_from([(3, 5), (16, 16), (72, 40), (130, 130)])
EXTRAS = st.tuples(st.sampled_from([0, 1, 21]), st.sampled_from([0.0, 1.5]), st.booleans(), st.booleans())


@drawn(st.sampled_from([(1, 1), (2, 4), (4, 2)]), st.sampled_from([1, 3, 37]), HEADS, FEATURES, EXTRAS)
def cached_attentions(rows, tokens, heads, features, extras):
    (rows, cache_rows), (heads, cache_heads), (window, softcap, has_bias, has_sinks), slots = rows, heads, extras, 144
    # Rows end at the last slot, in the middle, or so early that they start with padding.
    ends = torch.tensor([slots, 2, 71, 40])[:rows, None]
    positions = integers((ends - tokens + torch.arange(tokens)).clamp(min=-1))

    def forward(module, query, key, value, bias, sinks):
        extras = bias if has_bias else None, sinks if has_sinks else None
        return CACHED_ATTENTION(query, key, value, module.positions, *extras, features[0] ** -0.5, window, softcap)

    caches = [(cache_rows, cache_heads, slots, size) for size in features]
    shapes = [(rows, tokens, heads, features[0]), *caches, (heads, slots), (heads,)]
    return Layer(forward, shapes, {"positions": positions})


@drawn(st.sampled_from([1, 4, 67, 2100]), st.integers(1, 5), SIZES, SIZES, NARROW | st.just(torch.float32))
def routed_linears(rows, experts, depth, columns, dtype):
    weight = nn.Parameter(torch.randn(experts, columns, depth).to(dtype).float())
    parts = {"weight": weight, "experts": integers(torch.randint(experts, (rows,)))}
    return Layer(lambda m, x: ROUTED_LINEAR(x, m.weight, m.experts), [(rows, depth)], parts)
