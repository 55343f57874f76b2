"""The kernels for weights of 4 to 6 bits, against the values that those weights stand for."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sharkbench
from sharkbench.artifacts.writing import program_of
from sharkbench.compiler.kernels.schedule import DOT_FEATURES
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.lower import lower
from sharkbench.machine import cpu
from sharkbench.measure.distance import distance
from sharkbench.quantisation.blocks import quantised
from tests.compiler.test_precision import BY_LANES, errors_of, linear, tied
from tests.layers import Layer, integers, workload_of_all
from tests.support import VULKAN, compile_in, golden_of, outputs_of, verdict_on, workload


def gated(rows, width, inner):
    def forward(m, x):
        y = m.norm(x)
        return x + m.down(F.silu(m.gate(y)) * m.up(y))

    norm, (gate, up) = nn.RMSNorm(width, 1e-5), (nn.Linear(width, inner, False) for _ in range(2))
    nn.init.normal_(norm.weight)
    return Layer(forward, [(rows, width)], {"norm": norm, "gate": gate, "up": up, "down": nn.Linear(inner, width)})


def routed(rows, experts, depth, columns):
    parts = {"weight": nn.Parameter(torch.randn(experts, columns, depth))}
    parts["experts"] = integers(torch.randint(experts, (rows,)))
    return Layer(lambda m, x: ROUTED_LINEAR(x, m.weight, m.experts), [(rows, depth)], parts)


# Blocks of each size, one and several, with many rows and with few, and with panels that are not full.
LAYERS = [
    (linear, (67, 576, 70)),
    (linear, (1, 256, 900)),
    (linear, (3, 96, 31)),
    (gated, (1, 64, 128)),
    (gated, (13, 128, 32)),
    (tied, (301, 192)),
    (routed, (7, 3, 64, 40)),
]


def rounded(load):
    """Matrices take turns at each number of bits, and every fourth is neither smoothed nor rotated."""
    found = []
    for number, weight in enumerate(each.detach() for each in load.model.parameters() if each.ndim > 1):
        size = next(size for size in (128, 64, 32) if weight.shape[-1] % size == 0)
        matrix = quantised(
            weight, torch.randn(weight.shape[-1]).sign() * (torch.rand(weight.shape[-1]) + 1), size, 4 + number % 3
        )
        matrix = replace(matrix, smoothing=None, scales=matrix.scales * 8) if number % 4 == 3 else matrix
        matrix.dequantise_into(weight)
        found.append((weight, matrix))
    return found


def worst_error(artifact, load):
    return max(errors_of(artifact, load, [each.numpy() for each in outputs_of(load).values()]))


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    load = workload_of_all(LAYERS)
    matrices = rounded(load)
    golden = golden_of(load, tmp_path_factory.mktemp("golden"), "int4")
    return load, golden, matrices, lower(load, "tuned", precision="int4", quantised=matrices)


def check_block_matmuls(tmp_path, blocks, lanes, dot):
    if dot and cpu.lacking([DOT_FEATURES[lanes, dot]]):
        pytest.skip(f"this CPU lacks {DOT_FEATURES[lanes, dot]}")
    load, golden, _, program = blocks
    artifact = compile_in(tmp_path, program, golden, Tuning(schedule=asdict(replace(BY_LANES[lanes], dot=dot))))
    assert worst_error(artifact, load) < 1.5e-2  # Activations have 8 bits.
    assert verdict_on(artifact).fault is None
    recovered = program_of(artifact).weights
    assert all(recovered[name].tobytes() == each.tobytes() for name, each in program.weights.items())


# tank/test_kernels.py has every instruction.
@pytest.mark.parametrize(("lanes", "dot"), [(16, 4), (8, 2)])
@pytest.mark.slow
def test_block_matmuls(tmp_path, blocks, lanes, dot):
    check_block_matmuls(tmp_path, blocks, lanes, dot)


def test_norms_and_gates_are_prologues_and_no_matrix_stays_in_floats(blocks):
    *_, matrices, program = blocks
    assert sum(name.endswith(".words") for name in program.weights) == len(matrices)
    assert all(each.ndim == 1 for each in program.weights.values() if each.dtype == np.float32)
    assert (program.rewrites["fuse_rms_norm"], "sharkbench.rms_norm" in program.mlir) == (2, False)
    assert "torch.aten.mul.Tensor" not in program.mlir


def check_portable_form(tmp_path, layers):
    load = workload_of_all(layers)
    program = lower(load, "tuned", precision="int4", quantised=rounded(load))
    artifact = compile_in(tmp_path, program, golden_of(load, tmp_path, "int4"), Tuning(), target=VULKAN)
    assert worst_error(artifact, load) < 5e-6


@pytest.mark.slow
def test_the_portable_form_is_exact(tmp_path):
    check_portable_form(tmp_path, [(tied, (31, 64)), (linear, (1, 96, 31)), (routed, (2, 3, 256, 64))])


def test_zeros_outliers_and_nan_and_a_wrong_scale(tmp_path):
    layer, x = nn.Linear(256, 40, bias=False), torch.randn(6, 256)
    load = workload(layer, (x,))
    ((weight, matrix),) = rounded(load)
    golden = golden_of(load, tmp_path, "int4")

    def built(matrix):
        return compile_in(
            tmp_path, lower(load, "tuned", precision="int4", quantised=[(weight, matrix)]), golden, Tuning()
        )

    x = x.clone()
    x[0], x[1, 3], x[2, 200], x[3] = 0, 1e4, torch.nan, x[3] * 1e-20
    found, expected = sharkbench.load(built(matrix))(input=x)["output"], layer(x).detach().numpy()
    assert not found[0].any()
    assert np.isnan(found[2]).all()
    assert all(distance(found[row], expected[row]).whole < 0.02 for row in (1, 3, 4, 5))
    # That is less than quantising itself costs.
    assert verdict_on(built(replace(matrix, scales=matrix.scales * torch.tensor([1, 1.06]).half()))).fault
