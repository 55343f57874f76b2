"""Each rewrite of a training step against autograd, on awkward sizes. tank/test_training.py compiles more of them."""

from dataclasses import asdict

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sharkbench.compiler.kernels.schedule import SCHEDULES
from sharkbench.core.recipe import Tuning
from tests.compiled import call, compiled
from tests.layers import Layer, ended, some
from tests.support import compile_in, verdict_on
from tests.training.support import STRATEGIES, golden_and_program, training_of_all, verdict_in_pytorch

PLAIN = (False, None)


def given(*layers):
    return [(lambda layer: layer, (each,)) for each in layers]


@pytest.mark.slow
def test_each_through_the_compiler(tmp_path):
    recipes = [some(strategy, 2)[1] for name, strategy in STRATEGIES.items() if name != "convolve_each_step"]
    convolutions = nn.Conv2d(3, 130, 3, 2, 1), nn.Conv2d(130, 67, 3, 1, 1), nn.Conv2d(67, 67, 3, 2, groups=67)
    recipes += given(ended(nn.Sequential(*convolutions), (4, 3, 47, 62), PLAIN))
    golden, program = golden_and_program(training_of_all(recipes, optimizer="sgd"), tmp_path)
    assert STRATEGIES.keys() <= program.rewrites.keys() and "winograd_output" in program.mlir
    verdict = verdict_on(compile_in(tmp_path, program, golden, Tuning(schedule=asdict(SCHEDULES["avx"]))))
    assert verdict.fault is None and verdict.check.conclusive


def test_the_backward_ops_that_no_rewrite_takes(tmp_path):
    layers = given(
        ended(nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (2, 4, 5, 3), PLAIN),
        ended(nn.Conv3d(2, 3, 2, (2, 1, 3), 1), (2, 2, 5, 3, 6), PLAIN),
        ended(nn.AvgPool2d(3, 2, 1, ceil_mode=True), (1, 2, 8, 7), PLAIN),
        ended(nn.AvgPool2d(3, 2, 1, count_include_pad=False), (1, 2, 8, 7), PLAIN),
        ended(nn.AdaptiveAvgPool2d((3, 2)), (1, 2, 8, 7), PLAIN),
        Layer(lambda _, x: F.interpolate(x, (7, 4), mode="bicubic") + F.interpolate(x, (7, 4)), [(1, 2, 3, 5)]),
    )
    golden, program = golden_and_program(training_of_all(layers, optimizer="none"), tmp_path, "stock")
    assert verdict_in_pytorch(program, golden).fault is None


def test_a_long_sum_keeps_its_small_terms(tmp_path):
    """As in the gradient of a language model's head: one large term, and a vocabulary's worth of tiny ones."""
    layer, x = nn.Linear(20_011, 3, bias=False), torch.full((7, 20_011), 3e-8).index_fill(1, torch.tensor(0), 1.0)
    nn.init.constant_(layer.weight, 1.000001)
    (found,) = call(compiled(layer, (x,), tmp_path), x)
    assert found == pytest.approx(1 + 20_010 * 3e-8, rel=2e-4)
