"""Kernels that divide their work by the number of threads, which a module learns as it is loaded."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

import sharkbench
from sharkbench.compiler.binding import bind_program
from sharkbench.compiler.kernels.schedule import SCHEDULES
from sharkbench.compiler.target import compile_flags
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.cache_ops import CACHED_ATTENTION
from sharkbench.frontend.lower import lower
from sharkbench.toolchains.compiler import installed_toolchain
from tests.compiler.test_precision import linear
from tests.layers import Layer, integers, workload_of_all
from tests.support import compile_in, golden_of, outputs_of

# Workgroups so small that a thread gets several of a small matrix.
SCHEDULE = replace(SCHEDULES["avx"], workgroup_bytes=8192)


def decode_step(heads, cache_heads):
    def forward(m, query, key, value):
        return CACHED_ATTENTION(query, key, value, m.positions, None, None, 0.2, 0, 0.0)

    shapes = [(1, 1, heads, 20), *[(1, cache_heads, 80, 20)] * 2]
    return Layer(forward, shapes, {"positions": integers(torch.tensor([[70]]))})


def linear_of_a_constant(depth, columns):
    """IREE computes it once, at load, as it does a decoder's first step on its start token."""
    parts = {"start": torch.nn.Embedding(1, depth), "linear": torch.nn.Linear(depth, columns)}
    return Layer(lambda m, x: x * m.linear(m.start(torch.zeros(1, dtype=torch.long))), [(1, columns)], parts)


@pytest.fixture(scope="module")
def lowered():
    linears = [(linear, (1, 64, 1001)), (linear, (2, 40, 33)), (linear_of_a_constant, (24, 48))]
    load = workload_of_all([*linears, (decode_step, (9, 3)), (decode_step, (16, 1))])
    return load, lower(load, "tuned")


def test_any_number_of_threads_gives_the_same_bits(tmp_path, lowered):
    load, program = lowered
    artifact = compile_in(tmp_path, program, golden_of(load, tmp_path), Tuning(schedule=asdict(SCHEDULE)))
    inputs = load.entries["forward"].example
    first, *others = (sharkbench.load(artifact, threads=threads)(**inputs) for threads in (1, 2, 3, 5, 32))
    for name, expected in outputs_of(load).items():
        np.testing.assert_allclose(first[name], expected, atol=1e-5)
        assert all(each[name].tobytes() == first[name].tobytes() for each in others)


def test_the_threads_are_counted_once_and_the_commands_recorded_once(lowered):
    bound = bind_program(lowered[1], SCHEDULE, "cpu")
    text = installed_toolchain().run([*compile_flags("tuned", ()), "--compile-to=hal"], bound.mlir)
    assert text.count('key("hal.dispatch" :: "concurrency")') == 1
    assert "forward$async_memoize" in text
