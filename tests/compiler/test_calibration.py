"""int8 with SmoothQuant's factors, and with the layers that lose most left in floats."""

from functools import partial

import numpy as np
import pytest
import torch

import sharkbench
from sharkbench.core.precision import INT8_WEIGHTS
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.workloads.calibration import calibrate
from tests.support import VULKAN, Function, compile_in, golden_of, workload


def calibrated(model, inputs):
    return calibrate([partial(model, each) for each in inputs], model.parameters(), INT8_WEIGHTS)


def compiled(model, x, layers, scratch, **options):
    load = workload(model, x)
    program = lower(load, "tuned", precision="int8", calibration=layers)
    return program, sharkbench.load(compile_in(scratch, program, golden_of(load, scratch, "int8"), **options))


def with_outliers(rows, width):
    """A few channels are far larger than the rest, and their weights far smaller."""
    layer, sizes = torch.nn.Linear(width, 40), torch.where(torch.arange(width) % 37 == 0, 300.0, 1.0)
    layer.weight.data /= sizes
    return layer, torch.randn(rows, width) * sizes, [torch.randn(64, width) * sizes]


@pytest.mark.parametrize(
    ("rows", "width", "options"),
    [
        (13, 256, {}),
        (7, 75, {}),
        (2, 256, {}),
        pytest.param(13, 75, {"tuning": Tuning(schedule={"dot": 0})}, marks=pytest.mark.slow),
        pytest.param(2, 75, {"tuning": Tuning(schedule={"dot": 0})}, marks=pytest.mark.slow),
        pytest.param(13, 64, {"target": VULKAN}, marks=pytest.mark.slow),
    ],
)
def test_outliers_cost_nothing_on_any_kernel(tmp_path, rows, width, options):
    layer, x, samples = with_outliers(rows, width)
    program, module = compiled(layer, x, calibrated(layer, samples), tmp_path, **{"tuning": Tuning()} | options)
    assert "smoothed_linear" in program.mlir
    expected = layer(x).detach().numpy()
    assert np.linalg.norm(module(input=x.numpy())["output"] - expected) < 0.015 * np.linalg.norm(expected)


def test_without_smoothing_they_would(tmp_path):
    layer, x, _ = with_outliers(13, 256)
    found, expected = (
        compiled(layer, x, {}, tmp_path, tuning=Tuning())[1](input=x.numpy())["output"],
        layer(x).detach().numpy(),
    )
    assert np.linalg.norm(found - expected) > 0.05 * np.linalg.norm(expected)


def test_the_largest_products_do_not_saturate(tmp_path):
    """Without VNNI, two products are summed in 16 bits."""
    layer = torch.nn.Linear(128, 16, bias=False)
    layer.weight.data = torch.ones(16, 128) * torch.tensor([1.0, -1.0]).repeat(8)[:, None]
    x = torch.cat([torch.ones(3, 128), -torch.ones(3, 128), torch.tensor([1.0, -1.0]).repeat(3, 64)])
    module = compiled(layer, x, calibrated(layer, [x]), tmp_path, tuning=Tuning())[1]
    np.testing.assert_allclose(module(input=x.numpy())["output"], layer(x).detach(), rtol=0.01, atol=0.01)


def test_the_layer_that_loses_most_stays_in_floats_and_readers_of_one_input_share_their_factors():
    def forward(m, x):
        # The gate's two large halves cancel, so its rounding is most of what is left.
        return m.one(x) + m.other(x) + m.gate(torch.cat([x[:, :16], x[:, :16] * 1.001], 1)).repeat(1, 8)

    model = Function(
        forward, one=torch.nn.Linear(128, 128), other=torch.nn.Linear(128, 128), gate=torch.nn.Linear(32, 16)
    )
    model.gate.weight.data[:, 16:] -= (large := torch.randn(16, 16) * 30)
    model.gate.weight.data[:, :16] += large
    layers = calibrated(model, [torch.randn(16, 128) for _ in range(2)])
    one, other, gate = (layers[each.weight.data_ptr()] for each in (model.one, model.other, model.gate))
    assert (one.stays_float, other.stays_float, gate.stays_float, one.smoothing is other.smoothing) == (
        False,
        False,
        True,
        True,
    )
    program = lower(workload(model, torch.randn(5, 128)), "tuned", precision="int8", calibration=layers)
    assert program.mlir.count('sharkbench.smoothed_linear"') == 2 and program.mlir.count('sharkbench.linear"') == 1
    assert sum(name.endswith(".factors") for name in program.weights) == 1


def test_a_matrix_that_is_also_a_table_is_not_stored_twice():
    model = Function(
        lambda m, ids: torch.nn.functional.linear(m.table(ids), m.table.weight), table=torch.nn.Embedding(50, 32)
    )
    assert [each.smoothing for each in calibrated(model, [torch.arange(9)]).values()] == [None]
