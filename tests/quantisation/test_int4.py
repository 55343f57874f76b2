"""Whole models in int4, from their files to a Result."""

import pytest
import torch

import sharkbench
from sharkbench.core.manifest import Manifest
from tests import tiny
from tests.quantised import decoder, save_gguf, save_packed
from tests.support import load_model, results_in, round_weights, run_cli


@pytest.mark.slow
def test_the_kernels_are_checked_and_the_loss_stands_apart(tmp_path):
    decoder("qwen3", head_dim=16, num_hidden_layers=1).save_pretrained(folder := tmp_path / "model")
    tiny.save_tokenizer(folder)
    sizes = ["--prompt-len", 12, "--new-tokens", 8, "--json", tmp_path / "out.json"]
    done = run_cli("compile", folder, "--precision", "int4", "-o", tmp_path / "artifact", *sizes)
    assert done.returncode == 0, done.stdout + done.stderr
    result = results_in(tmp_path / "out.json")["iree"]
    assert (result["status"], result["recipe"], result["check"]["conclusive"]) == ("ok", "tuned", True)
    loss = result["quantisation_loss"]
    assert 0 < loss["kl_divergence"] < 0.5
    assert loss["perplexity"] != loss["reference_perplexity"]
    assert f"{loss['kl_divergence']:.4f}" in done.stdout
    manifest = Manifest.open(tmp_path / "artifact")
    assert manifest.rewrites["fuse_rotary"]
    assert set(manifest.signature.state_types.values()) == {"float16"}
    assert sharkbench.load(tmp_path / "artifact").generate(input_ids=[[5, 6]], max_new_tokens=1).shape == (1, 1)


@pytest.mark.parametrize("kind", ["GPTQ", "Q4_0"])
def test_a_checkpoint_of_4_bits_is_not_rounded_again(tmp_path, kind):
    model, config = decoder(num_hidden_layers=1), {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True}
    path = save_packed(model, tmp_path / "model", config) if kind == "GPTQ" else save_gguf(model, tmp_path / "a.gguf")
    load = load_model(path, tmp_path, prompt_len=4, new_tokens=2)
    matrices = round_weights(load)
    torch.testing.assert_close(load.model.model.layers.state_dict(), model.model.layers.state_dict(), rtol=0, atol=0)
    assert sum(matrix.bits == 4 and matrix.smoothing is None for _, matrix in matrices) >= 7
