"""Each rewrite against PyTorch on awkward sizes, and switched off by name. tank/test_kernels.py compiles each."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from torch import nn

from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import REWRITES
from sharkbench.frontend.cache_ops import CACHED_ATTENTION
from sharkbench.frontend.capture import decompose
from sharkbench.frontend.rewrites import BY_NAME
from tests import layers
from tests.compiler.test_kernels import KERNELS
from tests.layers import BATCHES, CHANNELS, SIZES, Layer, drawn, pairs, some, trained, workload_of_all
from tests.support import apply_rewrites, build_artifact, interpreted, verdict_on
from tests.training import support as training

LAYERS_AT_ONCE = 4
LENGTHS = st.sampled_from([2, 5, 17, 67])


@drawn(SIZES, SIZES, st.sampled_from([torch.clone, lambda x: x.expand(x.shape), lambda x: F.pad(x, [0, 0])]))
def copies(rows, columns, copy):
    return Layer(lambda _, x: copy(x.sin()).cos(), [(rows, columns)])


@drawn(BATCHES, CHANNELS, CHANNELS, pairs(2, 9), st.booleans(), st.booleans())
def batch_norms(batch, inputs, outputs, size, bias, affine):
    layer = nn.Sequential(nn.Conv2d(inputs, outputs, 2, bias=bias), trained(nn.BatchNorm2d(outputs, affine=affine)))
    return Layer(lambda m, x: m.layer(x), [(batch, inputs, *size)], {"layer": layer})


BETWEEN_PERMUTES = [
    lambda x: x * x.sigmoid(),
    lambda x: F.pad(x, [1, 2, 0, 3, 1, 0], value=2.0),
    lambda x: torch.cat([x, x.relu()], -3),
    lambda x: x.mean([-1, 1]),
    lambda x: x - x.mean(2, keepdim=True),
]


@drawn(
    pairs(2, 7),
    pairs(1, 5),
    st.permutations(range(4)).filter(lambda order: order != sorted(order)),
    st.sampled_from(BETWEEN_PERMUTES),
)
def permutes(outer, inner, order, between):
    return Layer(lambda _, x: between(x.permute(order)), [(*outer, *inner)])


def matmul_then(finish):
    @drawn(BATCHES, LENGTHS, SIZES, CHANNELS, st.sampled_from(list(layers.ACTIVATIONS)))
    def strategy(batch, length, depth, columns, activation):
        parts = {
            "matrix": nn.Parameter(torch.randn(depth, columns) / depth**0.5),
            "vector": nn.Parameter(torch.randn(columns)),
        }
        return Layer(
            lambda m, x, other: finish(x @ m.matrix, m.vector, other, layers.ACTIVATIONS[activation]),
            [(batch, length, depth), (batch, length, columns)],
            parts,
        )

    return strategy


@drawn(BATCHES, LENGTHS, st.integers(1, 3), st.sampled_from([3, 16]), st.integers(-2, 1), st.booleans(), st.booleans())
def classifiers(batch, length, heads, depth, token, norm_first, is_causal):
    layer = nn.TransformerEncoderLayer(heads * depth, heads, 37, batch_first=True, norm_first=norm_first)
    queries, keys = nn.Linear(heads * depth, heads * depth), nn.Linear(heads * depth, 2 * heads * depth)

    def forward(m, x):
        parts = [each.unflatten(-1, (heads, depth)).transpose(1, 2) for each in (m.queries(x), *m.keys(x).chunk(2, -1))]
        x = x + F.scaled_dot_product_attention(*parts, is_causal=is_causal).transpose(1, 2).flatten(2)
        y = m.layer.linear2(m.layer.linear1(m.layer.norm1(x) if norm_first else x).relu())
        return m.layer.norm2(x + y)[:, token]

    return Layer(forward, [(batch, length, heads * depth)], {"layer": layer, "queries": queries, "keys": keys})


def fake_quantised(x, step, zero_point):
    step, zero_point = torch.full((), step), torch.full((), float(zero_point))
    return (((x / step).round() + zero_point).clamp(0, 255).to(torch.uint8).float() - zero_point) * step


@drawn(SIZES, SIZES, st.sampled_from([0.01, 0.3]), st.integers(0, 255))
def quantisers(rows, columns, step, zero_point):
    return Layer(lambda _, x: fake_quantised(x, step, zero_point), [(rows, columns)])


@drawn(SIZES, CHANNELS, CHANNELS, st.booleans(), st.booleans())
def integer_linears(rows, depth, columns, is_rounded, has_one_scale):
    parts = {
        "weight": nn.Parameter(torch.randint(-128, 128, (depth, columns), dtype=torch.int8), requires_grad=False),
        "scales": nn.Parameter(torch.rand(1 if has_one_scale else columns) / 100),
    }

    def forward(m, x):
        return (fake_quantised(x, 1 / 64, 100) if is_rounded else x) @ (m.weight.float() * m.scales)

    return Layer(forward, [(rows, depth)], parts)


@drawn(BATCHES, st.sampled_from([1, 5]), st.integers(2, 3), st.sampled_from([6, 16]), st.booleans(), st.booleans())
def rotaries(batch, length, heads, turned, is_partial, is_normed):
    depth = turned + 4 * is_partial

    def forward(m, x, angles, key, value):
        x, angles = (m.norm(x) if is_normed else x).transpose(1, 2), angles[:, None]
        part = x[..., :turned] if is_partial else x
        halves = torch.cat([-part[..., turned // 2 :], part[..., : turned // 2]], -1)
        part = part * angles.cos() + halves * angles.sin()
        query = (torch.cat([part, x[..., turned:]], -1) if is_partial else part).transpose(1, 2)
        return CACHED_ATTENTION(query, key, value, m.positions, None, None, 0.3, 0, 0.0)

    parts = {"norm": nn.RMSNorm(depth, 1e-5), "positions": layers.integers(torch.arange(length).repeat(batch, 1) + 2)}
    nn.init.normal_(parts["norm"].weight)
    return Layer(forward, [(batch, length, heads, depth), (batch, length, turned), *[(batch, 1, 9, depth)] * 2], parts)


STRATEGIES = {
    "find_fake_quantise": quantisers,
    "keep_integer_weights": integer_linears,
    "drop_copies": copies,
    "pack_linear": layers.linears,
    "fold_batch_norm": batch_norms,
    "conv_as_matmul": layers.convolutions,
    "pool_channels_last": layers.max_pools,
    "fuse_layer_norm": layers.layer_norms,
    "fuse_rms_norm": layers.rms_norms,
    "fuse_group_norm": layers.group_norms,
    "narrow_weights": layers.narrow_linears,
    "fuse_attention": layers.attentions,
    "fuse_rotary": rotaries,
    "sink_permutes": permutes,
    "fuse_bias": matmul_then(lambda y, vector, other, activate: vector + y),
    "fold_scale": matmul_then(lambda y, vector, other, activate: (y + vector) * vector),
    "fuse_residual": matmul_then(lambda y, vector, other, activate: other + y),
    "fuse_activation": matmul_then(lambda y, vector, other, activate: activate(y)),
    "drop_unread_rows": classifiers,
    "slide_depthwise": layers.depthwise,
    "conv_as_winograd": layers.three_by_threes,
}


def test_every_rewrite_has_a_name_and_a_test():
    assert set(REWRITES) == set(BY_NAME) == {*STRATEGIES, *training.STRATEGIES}


def rewritten_in_pytorch(load, disabled):
    entry = load.entries["forward"]
    graph = decompose(entry.export())
    counts = apply_rewrites(graph, disabled)
    torch.testing.assert_close(interpreted(graph, entry), list(entry.run(entry.example).values()), rtol=1e-4, atol=1e-4)
    return counts


def layers_for(name):
    return workload_of_all(some(STRATEGIES[name], LAYERS_AT_ONCE))


@pytest.mark.parametrize("name", STRATEGIES)
def test_rewrite(name):
    load = layers_for(name)
    assert rewritten_in_pytorch(load, ())[name] >= LAYERS_AT_ONCE
    assert name not in rewritten_in_pytorch(load, (name,))


@pytest.mark.slow
def test_those_without_a_kernel_through_the_compiler(tmp_path):
    with_kernels = [strategy for strategy, _ in KERNELS.values()]
    names = [name for name, strategy in STRATEGIES.items() if not any(strategy is each for each in with_kernels)]
    artifact = build_artifact(workload_of_all([some(STRATEGIES[name], 2)[1] for name in names]), tmp_path)
    assert set(names) <= Manifest.open(artifact).rewrites.keys()
    assert verdict_on(artifact).fault is None
