"""The generated kernels against PyTorch, on awkward sizes. Every CPU's tile runs here, split into native vectors."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sharkbench
from sharkbench.compiler import artifact
from sharkbench.compiler.kernels.tiles import BASELINE_TILE, TILES, tile_for
from sharkbench.compiler.packing import Packing
from sharkbench.frontend.named_ops import ACTIVATIONS
from tests.support import Function, build_artifact, verdict_on, workload

ALL_TILES = pytest.mark.parametrize("tile", [*TILES.values(), BASELINE_TILE], ids=[*TILES, "baseline"])
SIZES = st.sampled_from([1, 2, 3, 5, 7, 16, 17, 31, 64, 67, 151])
ENDINGS = st.tuples(st.booleans(), st.booleans(), st.sampled_from(list(ACTIVATIONS)))


def assert_right(tmp_path, monkeypatch, tile, layers):
    """`layers` are (layer, input shape, has a residual, activation). One module holds them all, to compile once."""
    monkeypatch.setattr(artifact, "tile_for", lambda _: tile)
    inputs = [torch.randn(shape) for _, shape, _, _ in layers]
    residuals = [torch.randn_like(layer(x)) for (layer, *_), x in zip(layers, inputs, strict=True)]

    def forward(module, *tensors):
        return [
            ACTIVATIONS[activation](layer(x) + residual if has_residual else layer(x))
            for (layer, _, has_residual, activation), x, residual in zip(
                layers, tensors, tensors[len(layers) :], strict=False
            )
        ]

    module = Function(forward, layers=torch.nn.ModuleList(layer for layer, *_ in layers))
    folder = build_artifact(workload(module, (*inputs, *residuals)), tmp_path)
    assert (folder / "program.mlir").read_text().count('"torch.sharkbench.') == len(layers)
    verdict = verdict_on(folder)
    assert verdict.fault is None
    assert verdict.check.relative_error < 1e-5


@ALL_TILES
@settings(max_examples=2)
@given(st.lists(st.tuples(SIZES, SIZES, SIZES, ENDINGS), min_size=10, max_size=10, unique=True))
def test_linear(tmp_path, monkeypatch, tile, cases):
    layers = [
        (torch.nn.Linear(depth, columns, bias), (rows, depth), residual, activation)
        for rows, depth, columns, (bias, residual, activation) in cases
    ]
    assert_right(tmp_path, monkeypatch, tile, layers)


@st.composite
def convolutions(draw):
    rank, groups = draw(st.integers(1, 2)), draw(st.sampled_from([1, 1, 2, 5]))
    window, stride, dilation, padding = (
        draw(st.tuples(*[st.integers(*bounds)] * rank)) for bounds in ((1, 4), (1, 3), (1, 2), (0, 2))
    )
    channels, columns = (groups * draw(st.sampled_from([1, 3, 8, 19])) for _ in range(2))
    sizes = [(k - 1) * d + draw(st.integers(1, 14)) for k, d in zip(window, dilation, strict=True)]
    return (
        rank,
        (channels, columns, window, stride, padding, dilation, groups),
        (draw(st.integers(1, 3)), channels, *sizes),
    )


@ALL_TILES
@settings(max_examples=2)
@given(st.lists(st.tuples(convolutions(), ENDINGS), min_size=8, max_size=8, unique=True))
def test_convolution(tmp_path, monkeypatch, tile, cases):
    layers = [
        ((torch.nn.Conv1d, torch.nn.Conv2d)[rank - 1](*settings, bias), shape, residual, activation)
        for (rank, settings, shape), (bias, residual, activation) in cases
    ]
    assert_right(tmp_path, monkeypatch, tile, layers)


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh"])
def test_activations_over_their_whole_range(tmp_path, activation):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    x = torch.cat([torch.linspace(-12, 12, 997), torch.tensor([-1e30, -1e4, 1e4, 1e30])])[:, None]
    module = Function(lambda m, x: ACTIVATIONS[activation](m.layer(x)), layer=layer)
    loaded = sharkbench.load(build_artifact(workload(module, (x,)), tmp_path))
    x[0] = torch.nan
    expected = ACTIVATIONS[activation](x.double()).numpy()
    np.testing.assert_allclose(loaded(x_0=x)["output"], expected, rtol=1e-6, atol=1e-6)


@given(SIZES, SIZES, st.sampled_from([8, 16, 64]), st.integers(1, 3))
def test_packing_loses_nothing(outputs, depth, columns, groups):
    weight = np.arange(groups * outputs * depth, dtype=np.float32).reshape(-1, depth)
    packing = Packing(weight.shape, columns, groups)
    assert np.array_equal(packing.unpack(packing.pack(weight)), weight)


def test_the_tile_follows_the_features():
    assert [tile_for(features).lanes for features in (["avx", "avx512f"], ["avx"], ["neon"], [])] == [16, 8, 4, 4]
