"""Safetensors checkpoints that were saved quantised."""

import pytest
import torch
import transformers

from sharkbench import RequestError
from tests.quantised import GROUP, assert_same_model, decoder, save_config, save_packed
from tests.support import load_model, open_model, results_in, run_cli

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "GEMM"}


def compressed(layout="pack-quantized", **scheme):
    weights = {"num_bits": 4, "symmetric": True, "group_size": GROUP} | scheme
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": {"weights": weights}}}


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (GPTQ, "GPTQ (4 bits)"),
        *((GPTQ | {"bits": bits, "sym": False, "desc_act": True}, f"GPTQ ({bits} bits)") for bits in (2, 3, 4, 8)),
        (GPTQ | {"sym": False, "desc_act": False, "checkpoint_format": "gptq_v2"}, "GPTQ (4 bits)"),
        (AWQ, "AWQ (4 bits)"),
        (compressed(), "compressed-tensors (4 bits)"),
        (compressed(symmetric=False, actorder="group"), "compressed-tensors (4 bits)"),
        (compressed("int-quantized", num_bits=8, symmetric=False), "compressed-tensors (8 bits)"),
        ({"quant_method": "fp8", "weight_block_size": [24, 40]}, "FP8"),
        ({"quant_method": "fp8"}, "FP8"),
    ],
)
def test_the_weights_are_exactly_those_that_were_packed(tmp_path, config, name):
    model = decoder("qwen2", num_hidden_layers=1)
    loaded = load_model(save_packed(model, tmp_path / "model", config), tmp_path)
    assert_same_model(loaded.model, model)
    assert any(f"saved in {name}." in note for note in loaded.notes)


def test_layers_that_hold_their_matrices_transposed(tmp_path):
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=99, bos_token_id=1, eos_token_id=1)
    model = transformers.GPT2LMHeadModel(config).eval()
    assert_same_model(load_model(save_packed(model, tmp_path / "model", GPTQ), tmp_path).model, model)


def test_the_generation_config_is_kept(tmp_path):
    folder = save_packed(decoder(), tmp_path / "model", GPTQ)
    transformers.GenerationConfig(eos_token_id=[2, 7]).save_pretrained(folder)
    assert load_model(folder, tmp_path).model.generation_config.eos_token_id == [2, 7]


@pytest.mark.parametrize(
    ("saved", "name"),
    [
        ({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}, "bitsandbytes"),
        ({"quantization_config": {"load_in_8bit": True}}, "bitsandbytes"),
        ({"quantization_config": {"quant_method": "exl2"}}, "exl2"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        (dict.fromkeys(("quantization", "quantization_config"), {"bits": 4, "group_size": 64}), "MLX"),  # noqa: RUF024
        ({"quantization_config": GPTQ | {"checkpoint_format": "marlin"}}, "GPTQ in the marlin layout"),
        ({"quantization_config": AWQ | {"version": "gemv"}}, "AWQ of 4 bits in the gemv layout"),
        ({"quantization_config": compressed("nvfp4-pack-quantized")}, "compressed-tensors in the nvfp4"),
        ({"quantization_config": compressed() | {"transform_config": {"u": {}}}}, "compressed-tensors with transforms"),
        ({}, "modelopt"),
    ],
)
def test_another_format_is_refused_before_its_weights_are_sought(tmp_path, saved, name):
    folder = save_config(decoder(), tmp_path / "model", **saved)
    if not saved:
        (folder / "hf_quant_config.json").write_text("{}")
    with pytest.raises(RequestError, match=f"quantised with {name}.*--weights random"):
        open_model(folder, tmp_path)
    assert "The weights are random." in load_model(folder, tmp_path, weights="random").notes


LAYER = "model.layers.0.mlp"


@pytest.mark.parametrize(
    ("config", "change", "message"),
    [
        (AWQ, lambda saved: saved.update({f"{LAYER}.act.scales": torch.ones(96)}), "act.scales belongs to no whole"),
        (GPTQ, lambda saved: saved.pop(f"{LAYER}.up_proj.qzeros"), "up_proj cannot be unpacked.*qzeros"),
        (
            {"quant_method": "fp8"},
            lambda saved: saved.pop(f"{LAYER}.up_proj.weight_scale"),
            "F8_E4M3, and has no scales",
        ),
    ],
)
def test_tensors_that_do_not_fit_the_format_are_refused(tmp_path, config, change, message):
    with pytest.raises(RequestError, match=message):
        load_model(save_packed(decoder(), tmp_path / "model", config, change), tmp_path)


@pytest.mark.slow
def test_a_gptq_checkpoint_compiles_and_passes(tmp_path):
    folder = save_packed(decoder(num_hidden_layers=1), tmp_path / "model", GPTQ | {"desc_act": True})
    shape = ("--task", "causal-lm", "--batch-size", 1, "--seq-len", 8)
    run_cli("compile", folder, *shape, "-o", tmp_path / "out", "--json", tmp_path / "result.json", check=True)
    result = results_in(tmp_path / "result.json")["iree"]
    assert (result["status"], "saved in GPTQ (4 bits)" in str(result["notes"])) == ("ok", True)
