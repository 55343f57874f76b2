"""Branches, loops, sizes that vary and random ops, compiled."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sharkbench
from sharkbench.errors import RequestError
from sharkbench.frontend.lower import lower
from tests.onnx_files.graphs import Given, exported, loaded, normal, one_node, parsed, passing
from tests.support import Function, build_artifact, outputs_of

BRANCH = """g (float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}, float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = a () => (float[N, 3] out) { twice = Add(w, w)
                                                  out = Mul(x, twice) },
        else_branch = b () => (float[N, 3] out) { out = Identity(x) }>
}"""
DOUBLING = """g (float[3] x) => (float[3] y, float[?, 3] all) <float most = {100}, int64 limit = {50}, bool yes = {1}> {
    y, all = Loop(limit, yes, x) <body = b (int64 i, bool c, float[3] v) => (bool more, float[3] next, float[3] row) {
        next = Add(v, v)
        size = ReduceL1<keepdims = 0>(next)
        more = Less(size, most)
        row = Neg(next) }>
}"""
SCAN = """g (float[2, T] x) => (float[2] y, float[2, T] all) <float[2] start = {1, -1}> {
    y, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [1], body = b (float[2] v, float[2] row) => (float[2] next, float[2] out) {
        sum = Add(v, row)
        next = Tanh(sum)
        out = Mul(next, start) }>
}"""
SEQUENCE = """g (float[3] x) => (float[?] y) <int64 limit = {6}, bool yes = {1}> {
    empty = SequenceEmpty()
    all = Loop(limit, yes, empty) <body = b (int64 i, bool c, seq(float[3]) v) => (bool more, seq(float[3]) next) {
        more = Identity(c)
        factor = Cast<to = 1>(i)
        row = Mul(x, factor)
        next = SequenceInsert(v, row) }>
    y = ConcatFromSequence<axis = 0>(all)
}"""
NOISE = """g (float[4000] x) => (float[4000] y, float[3, 2] all) <int64 limit = {3}, bool yes = {1}> {
    noise = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
    y = Add(x, noise)
    all = Loop(limit, yes) <body = b (int64 i, bool c) => (bool more, float[2] row) {
        more = Identity(c)
        row = RandomUniform<shape = [2], low = 5.0, high = 6.0>() }>
}"""


@pytest.mark.parametrize(
    ("text", "shape", "options"),
    [
        (BRANCH, (2, 3), {"dynamic": True, "batch_range": (1, 5)}),
        (DOUBLING, (3,), {}),
        (SCAN, (2, 9), {"axes": ("T=1:20",)}),
        (SEQUENCE, (3,), {}),
    ],
    ids=["If", "Loop", "Scan", "a sequence"],
)
def test_a_region(tmp_path, text, shape, options):
    passing(loaded(tmp_path, parsed(text), {"x": normal(*shape)}, **options), tmp_path)


def test_a_branch_takes_both_ways(tmp_path):
    module = sharkbench.load(build_artifact(loaded(tmp_path, parsed(BRANCH), {"x": normal(1, 3)}), tmp_path))
    assert [module(x=np.full((1, 3), each))["y"].tolist() for each in (1, -1)] == [[[2, 4, 6]], [[-1, -1, -1]]]


@pytest.mark.slow
def test_sizes_stay_formulas(tmp_path):
    def forward(m, x):
        larger = F.interpolate(m.layer(x), scale_factor=2)
        smaller = F.interpolate(larger, (x.shape[2] // 2, x.shape[3] // 2), mode="bilinear")
        return m.back(smaller).flatten(2).transpose(1, 2) / x.shape[2]

    module = Function(forward, layer=nn.Conv2d(2, 4, 3, 2), back=nn.ConvTranspose2d(4, 3, 4, 2, 1))
    graph = exported(tmp_path, module, torch.randn(1, 2, 20, 24), dynamic_axes={"x0": {2: "rows", 3: "columns"}})
    load = loaded(tmp_path, *graph, dynamic=True, height_range=(8, 40), width_range=(8, 40))
    assert "aten.Int.Tensor" not in lower(load, "tuned").mlir
    assert passing(load, tmp_path).signature.entry_points["forward"].ranges == {"height": (8, 40), "width": (8, 40)}


def test_the_file_says_which_axes_vary(tmp_path):
    model = parsed("g (float[N, 3, frames] x, float[3] gain, float[frames] mask) => (float[] y) { y = Mul(x, mask) }")
    inputs = {"x": normal(3, 3, 7), "gain": normal(3), "mask": normal(7)}

    def symbols(load):
        return [spec.axes for spec in load.signature.entry_points["forward"].inputs]

    assert symbols(load := loaded(tmp_path, model, inputs, dynamic=True)) == [{0: "batch"}, {}, {}]
    assert "--axis frames=LOW:HIGH" in load.notes[-1]
    assert symbols(loaded(tmp_path, model, inputs, axes=("frames=1:9",))) == [{2: "frames"}, {}, {0: "frames"}]
    with pytest.raises(RequestError, match="names only N, frames"):
        loaded(tmp_path, model, inputs, axes=("time=1:9",))


def test_random_ops_draw_from_a_seed(tmp_path):
    load = loaded(tmp_path, parsed(NOISE), {"x": np.zeros(4000, np.float32)})
    noise, rows = (each.numpy() for each in outputs_of(load).values())
    np.testing.assert_allclose(
        [noise.mean(), noise.std(), np.corrcoef(noise[1:], noise[:-1])[0, 1]], [1, 2, 0], atol=0.1
    )
    assert (len(np.unique(rows)), rows.min() > 5, rows.max() < 6) == (6, True, True)
    passing(load, tmp_path)


@pytest.mark.parametrize(
    ("graph", "mean"),
    [
        (one_node("Bernoulli", Given(np.full(4000, 0.2, np.float32)), seed=3.0), 0.2),
        (one_node("Multinomial", Given(np.log(np.float32([[0.5, 0.2, 0.3]]))), opset=7, sample_size=4000), 0.8),
    ],
    ids=["Bernoulli", "Multinomial"],
)
def test_a_draw_has_its_distribution(tmp_path, graph, mean):
    assert outputs_of(loaded(tmp_path, *graph))["y0"].float().mean() == pytest.approx(mean, abs=0.04)


def test_an_image_with_its_channels_last(tmp_path):
    model = parsed("g (float[1, rows, columns, 3] x) => (float[] y) { y = Neg(x) }")
    sides = {"dynamic": True, "height_range": (4, 20), "width_range": (4, 30)}
    (spec,) = loaded(tmp_path, model, {"x": normal(1, 8, 9, 3)}, **sides).signature.entry_points["forward"].inputs
    assert (spec.shape, spec.axes) == ((1, 8, 9, 3), {1: "height", 2: "width"})


@pytest.mark.parametrize("name", ["height", "batch"])
def test_a_range_for_an_axis_that_the_file_fixes_is_refused(tmp_path, name):
    graph = one_node("Neg", Given(normal(1, 3, 8, 8)))
    with pytest.raises(RequestError, match=f"This file's {name} is fixed"):
        loaded(tmp_path, *graph, dynamic=True, **{f"{name}_range": (1, 20)})


def test_axes_that_depend_on_each_other_stay_fixed(tmp_path):
    model = parsed("g (float[N, T] x, float[N, P] past, float[N, S] mask) => (float[] y) { y = Neg(x) }")
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "P + T"
    load = loaded(tmp_path, model, {"x": normal(2, 3), "past": normal(2, 4), "mask": normal(2, 7)}, dynamic=True)
    assert list(load.signature.entry_points["forward"].ranges) == ["batch"]
    assert "These axes depend on each other, so they stay fixed: P, P + T, T." in load.notes


def test_the_lengths_of_rows_follow_a_dynamic_length(tmp_path):
    model = parsed(
        """g (float[N, T] x, int64[N] lengths) => (float[N, T] y) {
        y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, lengths) }"""
    )
    load = loaded(tmp_path, model, {"x": normal(2, 6), "lengths": np.array([6, 3])}, dynamic=True, seq_range=(1, 20))
    assert passing(load, tmp_path).signature.entry_points["forward"].ranges["length"] == (1, 20)


def test_strides_that_round_up_get_a_step(tmp_path):
    def forward(m, x):
        return (half := m.down(m.down(x))) + F.interpolate(m.down(half), scale_factor=2)

    module = Function(forward, down=nn.Conv2d(1, 1, 3, 2, 1))
    graph = exported(tmp_path, module, torch.randn(1, 1, 64, 64), dynamic_axes={"x0": {2: "rows", 3: "columns"}})
    load = loaded(tmp_path, *graph, dynamic=True, height_range=(16, 128), width_range=(16, 128))
    assert load.signature.entry_points["forward"].steps == {"height": 8, "width": 8}
