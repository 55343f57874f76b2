"""The GPU paths on this machine's devices, with tiny models that need no download. tools/verify-gpu runs this."""

import json
import os

import numpy as np
import pytest
import torch

import sharkbench
from sharkbench.core.precision import PRECISIONS
from sharkbench.machine.packages import installed_version
from sharkbench.runtime.device import list_devices
from tests import tiny
from tests.support import QUICK, run_cli

WANTED = os.environ.get("SHARKBENCH_VERIFY_SOFTWARE")
DEVICES = [each for name in ("cuda", "vulkan", "rocm") for each in list_devices(name) if WANTED or not each.is_software]
CUDA = [each for each in DEVICES if each.target == "cuda"]
MODELS = {
    "BertForSequenceClassification": {"batch_size": 2, "seq_len": 9},
    "ViTForImageClassification": {},
    "ResNetForImageClassification": {},
    "LlamaForCausalLM": {"batch_size": 2, "prompt_len": 9, "new_tokens": 5, "num_beams": 2},
    "WhisperForConditionalGeneration": {"new_tokens": 5},
}
BERT, _, RESNET, LLAMA, _ = MODELS


def on(devices):
    return pytest.mark.parametrize("device", devices, ids=lambda each: f"{each.target}-{each.index}-{each.name}")


def passing(device, name, folder, engines=("iree",), **options):
    """Each engine's Result, once all have passed the check on the device itself."""
    place = {"target": device.target, "device": device.index, "engines": engines, "processes": 1, "iterations": 3}
    results = sharkbench.compile_and_bench(tiny.save(name, folder), **place, **MODELS[name], **options)
    for result in results:
        assert (result.status, result.on_target) == ("ok", True), (result.engine, result.error, result.notes)
        assert result.device_memory_mb > 0
    return results


def test_there_is_a_gpu():
    assert DEVICES, "No GPU was found. sharkbench doctor says what to install."


@on(DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_models(tmp_path, device, name):
    assert passing(device, name, tmp_path)[0].recipe == "tuned"


@on(DEVICES)
@pytest.mark.parametrize(
    "options",
    [*({"precision": each} for each in list(PRECISIONS)[1:]), {"dynamic": True}, {"capture": "onnx"}],
    ids=str,
)
def test_other_axes(tmp_path, device, options):
    passing(device, BERT, tmp_path, **options)


@on(DEVICES)
def test_bench_of_an_artifact(tmp_path, device):
    target = f"{device.target}:{device.architecture}"
    artifact = sharkbench.compile(tiny.save(BERT, tmp_path / "model"), tmp_path / "artifact", target=target)
    done = run_cli("bench", artifact, "--device", device.index, *QUICK, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["device"] == str(device)


@on(CUDA)
@pytest.mark.parametrize("name", [BERT, RESNET, LLAMA])
@pytest.mark.parametrize("options", [{}, {"tf32": True}, {"precision": "fp16"}, {"precision": "amp"}], ids=str)
def test_the_baselines(tmp_path, device, name, options):
    for result in passing(device, name, tmp_path, ("torch", "ort"), **options):
        assert result.tf32 == ("tf32" in options)


@on(CUDA)
@pytest.mark.parametrize("kind", ["pt2", "torchscript"])
def test_a_saved_graph(tmp_path, device, kind):
    model, ids, path = tiny.model(BERT), torch.arange(9)[None], tmp_path / "model.pt2"
    np.savez(tmp_path / "inputs.npz", input_ids=ids)
    if kind == "pt2":
        torch.export.save(torch.export.export(model, (ids,)), path)
    else:
        torch.jit.trace(model, ids, strict=False).save(path := tmp_path / "model.pt")
    place = {"target": "cuda", "device": device.index, "processes": 1, "iterations": 3}
    results = sharkbench.compile_and_bench(path, inputs=tmp_path / "inputs.npz", engines="iree,torch", **place)
    assert [(each.status, each.on_target) for each in results] == [("ok", True)] * 2


@on(CUDA)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "option",
    [
        "ort.io_binding=off",
        "torchscript.fuser=nnc",
        "torchscript.fuser=legacy",
        "torchscript.fuser=none",
        "torch-compile.cuda_graphs=on",
        "torch-compile.mode=max-autotune",
        "tensorrt.frontend=fx",
        "tensorrt.frontend=torchscript",
    ],
)
def test_the_engines_options(tmp_path, device, option, precision):
    engine = option.partition(".")[0]
    if engine == "tensorrt" and not installed_version("torch-tensorrt"):
        pytest.skip("the extra [tensorrt] is not installed")
    passing(device, RESNET, tmp_path, (engine,), engine_options=[option], precision=precision)
