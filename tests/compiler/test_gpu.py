"""Runs for real on Vulkan, through Mesa's software driver; and compiles for devices that are absent."""

import numpy as np
import pytest
import torch

import sharkbench
from sharkbench.compiler.kernels import KERNELS
from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.compiler.toolchain import installed_toolchain
from sharkbench.core.errors import RequestError
from sharkbench.core.manifest import Manifest
from sharkbench.core.tuning import Tuning
from sharkbench.frontend.lower import lower
from tests import layers, tiny
from tests.layers import some, workload_of_all
from tests.support import VULKAN, build_artifact, compile_in, golden_of, load_model, verdict_on, workload


@pytest.mark.parametrize("name", ["ViTForImageClassification", "ResNetForImageClassification", "LlamaModel"])
def test_tiny_models(tmp_path, name):
    load = load_model(tiny.save(name, tmp_path / "model"), tmp_path, batch_size=2)
    assert verdict_on(build_artifact(load, tmp_path, target=VULKAN)).fault is None


def test_generation_with_padding_and_beams(tmp_path):
    folder = tiny.save("LlamaForCausalLM", tmp_path / "model")
    load = load_model(folder, tmp_path, batch_size=2, prompt_len=9, new_tokens=5, num_beams=2)
    verdict = verdict_on(build_artifact(load, tmp_path, target=VULKAN))
    assert (verdict.fault, verdict.check.first_difference) == (None, None)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_every_named_op_of_a_forward_pass(tmp_path, precision):
    strategies = [layers.linears, layers.convolutions, layers.depthwise, layers.max_pools, layers.layer_norms]
    strategies += [layers.rms_norms, layers.attentions]
    recipes = [some(each, 2)[1] for each in strategies]
    conv = torch.nn.Conv2d(96, 96, 3, padding=1)
    load = workload_of_all([*recipes, (lambda: layers.ended(conv, (1, 96, 13, 11), (True, "gelu")), ())])
    artifact = build_artifact(load, tmp_path, precision=precision, target=VULKAN)
    assert verdict_on(artifact).fault is None
    used = {op for op in KERNELS if f'sharkbench.{op}"' in (artifact / "program.mlir").read_text()}
    assert len(used) >= (9 if precision == "fp32" else 7)


def test_weights_stay_on_the_device_and_results_do_not(tmp_path):
    layer, x = torch.nn.Linear(2048, 2048), torch.randn(1, 2048)
    module = sharkbench.load(build_artifact(workload(layer, (x,)), tmp_path, target=VULKAN), device="llvmpipe")
    first = module(input=x)["output"]
    kept, before = first.copy(), dict(module._device.allocator.statistics)
    for _ in range(20):
        module(input=x + 1)
    moved = module._device.allocator.statistics["device_bytes_allocated"] - before["device_bytes_allocated"]
    assert moved < layer.weight.nbytes < module._device_bytes()
    assert np.array_equal(first, kept)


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


@pytest.mark.parametrize("target", ["cuda:pentium", "vulkan:arc", "rocm:gfx9", "metal:m9", "cpu:z80"])
def test_an_unknown_architecture(target):
    with pytest.raises(RequestError, match=f"does not know --target {target}. Use, for example"):
        resolve_target(installed_toolchain(), compile_flags("tuned", (), target=target), target)
