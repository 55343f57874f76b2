"""Every kernel on every CPU's schedule, and each rewrite, through the compiler: tools/test tank/test_kernels.py"""

import pytest

from sharkbench.compiler.kernels.schedule import DOT_FEATURES
from sharkbench.core.manifest import Manifest
from tests.compiler.test_blocks import LAYERS, check_block_matmuls, check_portable_form
from tests.compiler.test_blocks import blocks as blocks
from tests.compiler.test_kernels import ALL_SCHEDULES, KERNELS, check_kernel
from tests.compiler.test_precision import check_int8_matmuls
from tests.compiler.test_precision import quantised as quantised
from tests.frontend.test_each_rewrite import LAYERS_AT_ONCE, STRATEGIES, layers_for
from tests.support import build_artifact, verdict_on


@pytest.mark.parametrize("op", KERNELS)
def test_kernel(tmp_path, op):
    check_kernel(tmp_path, op, ALL_SCHEDULES)


@pytest.mark.parametrize(("lanes", "dot"), DOT_FEATURES)
def test_int8_matmuls(tmp_path, quantised, lanes, dot):
    check_int8_matmuls(tmp_path, quantised, lanes, dot)


@pytest.mark.parametrize(("lanes", "dot"), [*DOT_FEATURES, (4, 0), (8, 0)])
def test_block_matmuls(tmp_path, blocks, lanes, dot):
    check_block_matmuls(tmp_path, blocks, lanes, dot)


def test_block_matmuls_on_vulkan(tmp_path):
    check_portable_form(tmp_path, LAYERS)


@pytest.mark.parametrize("name", STRATEGIES)
def test_rewrite(tmp_path, name):
    artifact = build_artifact(layers_for(name), tmp_path)
    assert Manifest.open(artifact).rewrites[name] >= LAYERS_AT_ONCE
    assert verdict_on(artifact).fault is None
