"""Real checkpoints on the other targets, captures and precisions: tools/test tank/test_axes.py"""

import json

import pytest

import sharkbench
from sharkbench.core.case import CAPTURES
from sharkbench.core.precision import LOW_BITS, PRECISIONS

MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50"
FOR_CUDA = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "google/vit-base-patch16-224",
    RESNET,
    "openai/whisper-tiny",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


def compiled(model, folder, **options):
    sharkbench.compile(model, folder / "artifact", json=folder / "out.json", **options)
    (result,) = json.loads((folder / "out.json").read_text())["results"]
    print(result["status"], result["recipe"], result["check"], result["weight_types"], result["notes"])
    return result


def test_minilm_on_vulkan(tmp_path):
    result = compiled(MINILM, tmp_path, target="vulkan")
    assert (result["status"], result["recipe"]) == ("ok", "tuned")
    assert result["device_memory_mb"] > result["size_mb"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model", FOR_CUDA)
def test_compiles_for_cuda(tmp_path, model, precision):
    result = compiled(model, tmp_path, target="cuda:sm_80", precision=precision)
    assert result["status"] in ("compiled", "ok")
    assert (result["recipe"], result["weight_types"][0]) == ("tuned", precision)


@pytest.mark.parametrize(
    ("capture", "precision"),
    [(capture, each) for capture in CAPTURES for each in PRECISIONS if capture == "fx" or each not in LOW_BITS],
)
@pytest.mark.parametrize("model", [MINILM, RESNET])
def test_every_capture_in_every_precision(tmp_path, model, capture, precision):
    result = compiled(model, tmp_path, capture=capture, precision=precision)
    assert (result["status"], result["recipe"]) == ("ok", "stock" if capture == "onnx" else "tuned")


@pytest.mark.parametrize("precision", list(PRECISIONS)[1:])
@pytest.mark.parametrize("model", [MINILM, RESNET])
def test_the_baselines_in_every_precision(model, precision):
    results = sharkbench.compile_and_bench(model, precision=precision, processes=1, iterations=2)
    assert [(each.engine, each.error) for each in results if each.is_failure] == []
