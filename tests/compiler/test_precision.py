"""The kernels in lower precisions, against what their named ops say that they compute."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sharkbench
from sharkbench.artifacts.writing import program_of
from sharkbench.compiler.kernels.schedule import BASELINE_SCHEDULE, DOT_FEATURES, SCHEDULES, schedule_for
from sharkbench.compiler.packing import Packing
from sharkbench.core.manifest import Manifest
from sharkbench.core.precision import PRECISIONS
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.capture import decompose
from sharkbench.frontend.lower import lower
from sharkbench.frontend.precision import FP32_REWRITES, apply_precision
from sharkbench.machine import cpu
from sharkbench.measure.distance import distance
from tests import layers
from tests.layers import SIZES, Layer, ended, some, workload_of_all
from tests.support import (
    Function,
    apply_rewrites,
    build_artifact,
    compile_in,
    golden_of,
    interpreted,
    verdict_on,
    workload,
)


def linear(rows, depth, columns):
    return ended(nn.Linear(depth, columns), (rows, depth), (True, "gelu"))


def conv(inputs, outputs, settings):
    return ended(nn.Conv2d(inputs, outputs, *settings), (2, inputs, 9, 8), (False, "relu"))


def tied(rows, width):
    table, head = nn.Embedding(rows, width), nn.Linear(width, rows, bias=False)
    head.weight = table.weight
    return Layer(
        lambda m, x: m.head(m.table((x.abs() * 20).long().clamp(max=rows - 1))), [(7,)], {"table": table, "head": head}
    )


# Channels in several blocks, in one, in blocks that are not full, and that fill no word; with many rows and with few.
QUANTISED = [
    (linear, (67, 576, 70)),
    (linear, (5, 300, 151)),
    (linear, (31, 37, 17)),
    (linear, (1, 256, 900)),
    (linear, (3, 132, 31)),
    (linear, (2, 37, 70)),
    (conv, (192, 19, (3, 2, 1, 2))),
    (conv, (128, 38, (2, 1, 0, 1, 2))),
    (tied, (301, 192)),
]
BY_LANES = {16: SCHEDULES["avx512f"], 8: SCHEDULES["avx"], 4: BASELINE_SCHEDULE}


def as_defined(load, precision):
    entry = load.entries["forward"]
    graph = decompose(entry.export())
    apply_rewrites(graph, FP32_REWRITES)
    apply_precision(graph, PRECISIONS[precision])
    return [each.numpy() for each in interpreted(graph, entry)]


def errors_of(artifact, load, expected):
    found = sharkbench.load(artifact)(**load.entries["forward"].example).values()
    return [distance(*pair).whole for pair in zip(found, expected, strict=True)]


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    load = workload_of_all(QUANTISED)
    golden = golden_of(load, tmp_path_factory.mktemp("golden"), "int8")
    return load, golden, lower(load, "tuned", precision="int8"), as_defined(load, "int8")


def check_int8_matmuls(tmp_path, quantised, lanes, dot):
    if dot and cpu.lacking([DOT_FEATURES[lanes, dot]]):
        pytest.skip(f"this CPU lacks {DOT_FEATURES[lanes, dot]}")
    load, golden, program, expected = quantised
    artifact = compile_in(tmp_path, program, golden, Tuning(schedule=asdict(replace(BY_LANES[lanes], dot=dot))))
    errors = errors_of(artifact, load, expected)
    # Activations are rounded to 8 bits, to 16 bits or not at all.
    assert max(errors) < {4: 1e-2, 2: 5e-5, 0: 2e-6}[dot]
    assert (errors[0] > 2e-6) == bool(dot)
    assert verdict_on(artifact).fault is None
    recovered = program_of(artifact).weights
    assert all(recovered[name].tobytes() == each.tobytes() for name, each in program.weights.items())
    assert sum(name.endswith("int8") for name in program.weights) == len(QUANTISED)


# tank/test_kernels.py has every instruction.
@pytest.mark.parametrize(("lanes", "dot"), [(16, 4), (8, 2), (4, 0)])
@pytest.mark.slow
def test_int8_matmuls(tmp_path, quantised, lanes, dot):
    check_int8_matmuls(tmp_path, quantised, lanes, dot)


def test_int8_with_zeros_outliers_and_nan(tmp_path):
    layer, x = nn.Linear(256, 40, bias=False), torch.randn(6, 256)
    module = sharkbench.load(build_artifact(workload(layer, (x,)), tmp_path, precision="int8"))
    x[0], x[1, 3], x[2, 200], x[3] = 0, 1e4, torch.nan, x[3] * 1e-20
    found, expected = module(input=x)["output"], layer(x).detach().numpy()
    assert not found[0].any()
    assert np.isnan(found[2]).all()
    assert all(distance(found[row], expected[row]).whole < 0.02 for row in (1, 3, 4, 5))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.slow
def test_half_precision(tmp_path, precision):
    strategies = (layers.convolutions, layers.depthwise, layers.max_pools, layers.layer_norms, layers.attentions)
    load = workload_of_all(
        [*QUANTISED[2::3], *(some(each, 2)[1] for each in strategies), *some(layers.routed_linears, 1)]
    )
    artifact = build_artifact(load, tmp_path, precision=precision)
    epsilon = torch.finfo(torch.bfloat16 if precision == "bf16" else torch.float16).eps
    # Only a rare tie may fall the other way, while fp32 would differ in every element.
    assert max(errors_of(artifact, load, as_defined(load, precision))) < epsilon / 20
    verdict = verdict_on(artifact)
    assert (verdict.fault, verdict.check.relative_error > epsilon / 10) == (None, True)
    assert precision.replace("amp", "fp16") in Manifest.open(artifact).weight_bytes


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.slow
def test_stock_in_a_lower_precision(tmp_path, precision):
    spread = Function(lambda m, x: m.layer(x.transpose(0, 1)), layer=nn.Linear(64, 9))
    load = workload_of_all(
        [QUANTISED[2], (conv, (64, 12, (3,))), QUANTISED[-1], (lambda: ended(spread, (3, 5, 64), (False, None)), ())]
    )
    artifact = build_artifact(load, tmp_path, "stock", precision=precision)
    verdict = verdict_on(artifact)
    assert (verdict.fault, 1e-3 < verdict.check.relative_error < 2e-2) == (None, True)
    assert next(iter(Manifest.open(artifact).weight_bytes)) == precision


@given(SIZES, st.integers(1, 3), st.sampled_from([(4, 16), (36, 48), (128, 128)]), st.sampled_from([8, 64]))
def test_packing_in_words_loses_nothing(outputs, taps, channels, columns):
    weight = np.random.default_rng(0).integers(-128, 128, (outputs, taps, channels[0]), np.int8)
    packing = Packing(weight.shape, columns, 1, "i8", channels[1])
    assert np.array_equal(packing.unpack(packing.pack(weight)), weight)


def test_integer_instructions_follow_the_features():
    cpus = (
        ["avx", "avx512f", "avx512bw", "avx512vnni"],
        ["avx", "avx512f", "avx512bw"],
        ["avx", "avx2"],
        ["avx"],
        ["neon"],
    )
    assert [schedule_for(features).dot for features in cpus] == [4, 2, 2, 0, 0]
