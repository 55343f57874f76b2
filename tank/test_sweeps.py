"""The models and precisions that sweeps in tests/ leave out: tools/test tank/test_sweeps.py"""

import pytest
import torch

import sharkbench
from tests import tiny_media
from tests.compiler import test_gpu, test_precision
from tests.engines import test_generation as rivals
from tests.engines import test_ort
from tests.frontend import test_generation

QUICK = {"processes": 2, "iterations": 6}


@pytest.mark.parametrize("name", ["ViTForImageClassification", "ResNetForImageClassification"])
def test_tiny_models_on_vulkan(tmp_path, name):
    test_gpu.test_tiny_models(tmp_path, name)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_every_named_op_on_vulkan(tmp_path, precision):
    test_gpu.test_every_named_op_of_a_forward_pass(tmp_path, precision, 7)


def test_autocast(tmp_path):
    test_precision.test_half_precision(tmp_path, "amp")


def test_generation_with_normalised_heads(tmp_path):
    test_generation.test_the_catalogs_architectures(tmp_path, "qwen3-0.6b")


def test_the_rivals_graphs_with_experts(tmp_path):
    rivals.test_every_graph_with_padding_and_beams(tmp_path, "gpt-oss-20b")


@pytest.mark.parametrize("variant", ["plain", "fused"])
@pytest.mark.parametrize("name", ["GPT2Model", "ViTModel"])
def test_onnx_runtime_fuses_attention(tmp_path, name, variant):
    test_ort.test_attention_is_fused_and_the_weights_are_outside_the_protobuf(tmp_path, name, variant)


def test_torch_compile_races_both_layouts():
    model = torch.nn.Conv2d(4, 8, 3).eval(), torch.randn(2, 4, 16, 16)
    (result,) = sharkbench.compile_and_bench(model, engines="torch-compile", **QUICK)
    assert (result.status, set(result.details["relative_speeds"])) == ("ok", {"inductor", "inductor, channels_last"})


def test_two_towers_take_real_texts_in_every_engine(tmp_path):
    folder, texts = tiny_media.save("ClapModel", tmp_path / "model"), ["Short", "A much longer text"]
    results = sharkbench.compile_and_bench(folder, text=texts, batch_size=2, **QUICK)
    assert [(each.status, each.case.seq_len) for each in results] == [("ok", len(texts[1]))] * 3
