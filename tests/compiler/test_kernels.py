"""The generated kernels against PyTorch, on awkward sizes. Every CPU's schedule runs here, in native vectors.

To test a new kernel, give tests/layers.py a strategy for its layers, and KERNELS a row. Here each op meets one
schedule, and in tank/test_kernels.py all of them.
"""

from dataclasses import asdict
from itertools import cycle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import sharkbench
from sharkbench.compiler.kernels.schedule import BASELINE_SCHEDULE, SCHEDULES, schedule_for
from sharkbench.compiler.packing import Packing
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.ops.formula import evaluate
from sharkbench.ops.winograd import POINTS, transforms
from tests import layers
from tests.layers import ACTIVATIONS, SIZES, some, workload_of_all
from tests.support import Function, build_artifact, compile_in, golden_of, verdict_on, workload

ALL_SCHEDULES = {**SCHEDULES, "baseline": BASELINE_SCHEDULE}
# Each named op, with its layers and how many of them go into one module.
KERNELS = {
    "linear": (layers.linears, 6),
    "linear, narrow": (layers.narrow_linears, 5),
    "rms_norm": (layers.rms_norms, 2),
    "group_norm": (layers.group_norms, 4),
    "cached_attention": (layers.cached_attentions, 5),
    "routed_linear": (layers.routed_linears, 3),
    "conv": (layers.convolutions, 5),
    "depthwise": (layers.depthwise, 4),
    "max_pool": (layers.max_pools, 3),
    "winograd_output": (layers.three_by_threes, 2),
    "layer_norm": (layers.layer_norms, 4),
    "attention": (layers.attentions, 4),
}


def check_kernel(tmp_path, op, schedules):
    strategy, count = KERNELS[op]
    load = workload_of_all(some(strategy, count))
    golden, program = golden_of(load, tmp_path), lower(load, "tuned")
    assert program.mlir.count(f'"torch.sharkbench.{op.partition(",")[0]}"') == count
    for name in schedules:
        verdict = verdict_on(compile_in(tmp_path, program, golden, Tuning(schedule=asdict(ALL_SCHEDULES[name]))))
        assert verdict.fault is None, name
        assert verdict.check.relative_error < 1e-5, name


@pytest.mark.parametrize(("op", "schedule"), list(zip(KERNELS, cycle(ALL_SCHEDULES))))
def test_kernel(tmp_path, op, schedule):
    check_kernel(tmp_path, op, [schedule])


@pytest.mark.slow
def test_activations_over_their_whole_range(tmp_path):
    identities = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in ACTIVATIONS)
    for layer in identities:
        torch.nn.init.ones_(layer.weight)
    x = torch.cat([torch.linspace(-12, 12, 997), torch.tensor([-1e12, -1e4, -90, 90, 1e4, 1e12])])[:, None]
    module = Function(
        lambda m, x: {name: ACTIVATIONS[name](layer(x)) for name, layer in zip(ACTIVATIONS, m.layers, strict=True)},
        layers=identities,
    )
    folder = build_artifact(workload(module, (x,)), tmp_path)
    assert "torch.aten." not in (folder / "program.mlir").read_text()
    x[0] = torch.nan
    for name, found in sharkbench.load(folder)(x_0=x).items():
        np.testing.assert_allclose(found, ACTIVATIONS[name](x.double()), rtol=1e-6, atol=1e-6, err_msg=name)


def test_attention_with_extreme_scores_and_masks(tmp_path):
    def forward(_, query, key, mask):
        return F.scaled_dot_product_attention(query, key, key, mask), layers.spelt_out(query, key, key, mask)

    query, key, mask = torch.randn(1, 1, 6, 8), torch.randn(1, 1, 300, 8), torch.zeros(6, 300)
    loaded = sharkbench.load(build_artifact(workload(Function(forward), (query, key, mask)), tmp_path))
    mask[0], mask[1], mask[2, :250], mask[3, 1:] = -torch.inf, torch.finfo().min, -torch.inf, -torch.inf
    query[..., 4, :] *= 1e4
    query[..., 5, 0] = torch.nan
    for found, expected in zip(
        loaded(x_0=query, x_1=key, x_2=mask).values(), forward(None, query, key, mask), strict=True
    ):
        np.testing.assert_allclose(found[..., :5, :], expected[..., :5, :], atol=1e-5)
        assert np.isnan(found[..., 5, :]).all()


@pytest.mark.parametrize("outputs", POINTS)
def test_winograd_matrices_give_the_convolution(outputs):
    matrices, (inputs, taps) = transforms(outputs), np.split(np.random.default_rng(0).random(outputs + 5), [-3])
    found = matrices.output @ ((matrices.filter @ taps) * (matrices.input @ inputs))
    np.testing.assert_allclose(found, np.correlate(inputs, taps))


@pytest.mark.parametrize("formula", ["__import__('os')", "x.real", "y", "x ** 2.0", "abs(x, key=x)"])
def test_a_formula_is_data(formula):
    with pytest.raises(ValueError, match="not allowed"):
        evaluate(formula, 1.0, {"abs": abs})


@given(SIZES, SIZES, st.sampled_from([8, 16, 64]), st.integers(1, 3))
def test_packing_loses_nothing(outputs, depth, columns, groups):
    weight = np.arange(groups * outputs * depth, dtype=np.float32).reshape(-1, depth)
    packing = Packing(weight.shape, columns, groups)
    assert np.array_equal(packing.unpack(packing.pack(weight)).view(np.float32), weight)


def test_the_schedule_follows_the_features():
    assert [schedule_for(features).lanes for features in (["avx", "avx512f"], ["avx"], ["neon"], [])] == [16, 8, 4, 4]
