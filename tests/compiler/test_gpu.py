"""Runs for real on Vulkan, through Mesa's software driver; and compiles for devices that are absent."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import Tuning
from sharkbench.errors import RequestError
from sharkbench.frontend.lower import lower
from sharkbench.ops.op import SCHEMAS
from sharkbench.toolchains.compiler import installed_toolchain
from tests import layers, tiny
from tests.layers import workload_of_all
from tests.support import VULKAN, Function, build_artifact, compile_in, golden_of, load_model, verdict_on, workload
from tests.vulkan import apart, bytes_moved, lose_the_first_device, outputs_for


@pytest.mark.parametrize("name", ["LlamaModel"])
@pytest.mark.slow
def test_tiny_models(tmp_path, name):
    load = load_model(tiny.save(name, tmp_path / "model"), tmp_path, batch_size=2)
    assert apart(verdict_on, build_artifact(load, tmp_path, target=VULKAN)).fault is None


@pytest.mark.slow
def test_generation_with_padding_and_beams(tmp_path):
    folder = tiny.save("LlamaForCausalLM", tmp_path / "model")
    load = load_model(folder, tmp_path, batch_size=2, prompt_len=9, new_tokens=5, num_beams=2)
    verdict = apart(verdict_on, build_artifact(load, tmp_path, target=VULKAN))
    assert (verdict.fault, verdict.check.first_difference) == (None, None)


def awkward_layers():
    """The first two, and the pad, meet faults in IREE's SPIR-V backend that we steer around."""
    depthwise = nn.Sequential(nn.ZeroPad2d((0, 2, 0, 2)), nn.Conv2d(70, 70, 2, (2, 1), 2, 2, 70))
    return [
        layers.ended(depthwise, (2, 70, 14, 6), (True, "gelu_tanh")),
        layers.ended(nn.Conv2d(16, 128, (2, 3), 1, (0, 2), (2, 1), 2), (3, 16, 3, 4), (True, "relu6")),
        layers.ended(nn.Linear(67, 151), (5, 67), (True, "silu")),
        layers.ended(nn.Conv2d(96, 96, 3, padding=1), (2, 96, 13, 19), (True, "gelu")),
        layers.ended(nn.MaxPool2d(3, 2, 1, ceil_mode=True), (1, 19, 8, 11), (False, None)),
        layers.ended(layers.trained(nn.LayerNorm(70)), (7, 70), (False, None)),
        layers.ended(nn.RMSNorm(151, 1e-6), (2, 7, 151), (False, None)),
        layers.ended(layers.trained(nn.GroupNorm(3, 30)), (2, 30, 9, 5), (False, "silu")),
        layers.Layer(lambda _, *inputs: F.scaled_dot_product_attention(*inputs), [(2, 3, 7, 26)] * 3 + [(7, 7)]),
        layers.Layer(lambda _, x: F.pad(x * 2, (2, 2)), [(3, 16, 4)]),
    ]


@pytest.mark.parametrize(("precision", "kinds"), [("fp32", 9)])
@pytest.mark.slow
def test_every_named_op_of_a_forward_pass(tmp_path, precision, kinds):
    load = workload_of_all([(lambda layer: layer, (each,)) for each in awkward_layers()])
    artifact = build_artifact(load, tmp_path, precision=precision, target=VULKAN)
    assert apart(verdict_on, artifact).fault is None
    assert (
        sum(f'sharkbench.{op}"' in (artifact / "program.mlir").read_text() for op in SCHEMAS if op != "refuse_index")
        >= kinds
    )


@pytest.mark.slow
def test_a_remainder_keeps_its_digits_under_a_huge_quotient(tmp_path):
    model = Function(lambda _, x, y: (x.fmod(y), x % y))
    x, y = torch.tensor([1e7, -1e7, 3e38, 5.5, 1.0]), torch.tensor([0.3, 0.3, -7e-3, 2.0, 3.0])
    artifact = build_artifact(workload(model, (x, y)), tmp_path, target=VULKAN)
    found = apart(outputs_for, artifact, {"x_0": x.numpy(), "x_1": y.numpy()})
    np.testing.assert_array_equal(found, torch.stack(model(x, y)))


@pytest.mark.slow
def test_a_device_that_is_lost_while_loading_is_replaced(tmp_path):
    artifact = build_artifact(workload(nn.Linear(4, 4), (torch.ones(1, 4),)), tmp_path, target=VULKAN)
    verdict, devices, is_freed = apart(lose_the_first_device, artifact)
    assert (verdict.fault, devices > 1, is_freed) == (None, True, True)


@pytest.mark.slow
def test_weights_stay_on_the_device_and_results_do_not(tmp_path):
    layer, x = nn.Linear(2048, 2048), torch.randn(1, 2048)
    artifact = build_artifact(workload(layer, (x,)), tmp_path, target=VULKAN)
    moved, beyond_allocator, before, after = apart(bytes_moved, artifact, x.numpy())
    assert moved < layer.weight.nbytes < beyond_allocator
    assert np.array_equal(before, after)


@pytest.mark.slow
def test_one_program_compiles_for_every_target(tmp_path, bert_folder):
    load = load_model(bert_folder, tmp_path, seq_len=9)
    program, golden = lower(load, "tuned"), golden_of(load, tmp_path)
    targets = {"cuda:sm_90": "sm_80", "vulkan:ampere": "sm_80", "rocm:gfx942": "gfx942", "metal": "apple"}
    for target, architecture in (targets | {"cpu:aarch64": "aarch64"}).items():
        artifact = compile_in(tmp_path, program, golden, Tuning(), target=target)
        manifest = Manifest.open(artifact)
        assert (manifest.backend, manifest.architecture) == (target.partition(":")[0], architecture)
        if manifest.backend == "cuda":
            code = (artifact / "module.vmfb").read_bytes()
            assert (b".target sm_80" in code, b"tf32" in code) == (True, False)


def test_a_half_convolution_that_skips_the_last_row_compiles_for_cuda(tmp_path):
    load = workload(nn.Conv2d(128, 128, 3, stride=2, padding=1), (torch.randn(1, 128, 56, 56),))
    assert Manifest.open(build_artifact(load, tmp_path, precision="fp16", target="cuda:sm_80")).backend == "cuda"


@pytest.mark.parametrize("target", ["cuda:pentium", "vulkan:arc", "rocm:gfx9", "metal:m9", "cpu:z80"])
def test_an_unknown_architecture(target):
    with pytest.raises(RequestError, match=f"does not know --target {target}. Use, for example"):
        resolve_target(installed_toolchain(), compile_flags("tuned", (), target=target), target)
