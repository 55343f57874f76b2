"""Whole models in int4, from their files to a Result."""

import pytest
import torch
import torch.nn.functional as F

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.core.precision import PRECISIONS
from sharkbench.measure.simulation import Scheme, Simulation
from sharkbench.workloads.activation_blocks import ActivationBlocks, declare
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


def simulated_error(weight, x):
    with torch.no_grad(), Simulation(Scheme(PRECISIONS["int4"], coarse=True), [weight]) as simulation:
        rounded = F.linear(simulation.given(x), weight)
    return float((rounded - x @ weight.detach().T).norm())


def with_an_outlier(channels):
    x = torch.randn(64, channels, generator=torch.Generator().manual_seed(0))
    x[:, 3] *= 300
    return x


def test_our_bound_is_earned_on_rotated_activations_where_an_outlier_costs_less(tmp_path):
    decoder(num_hidden_layers=1).save_pretrained(tmp_path / "model")
    load = load_model(tmp_path / "model", tmp_path, prompt_len=4, new_tokens=2)
    round_weights(load)
    weight, x = load.model.model.layers[0].mlp.up_proj.weight, with_an_outlier(64)
    assert 0 < simulated_error(weight, x) < simulated_error(weight.clone(), x) / 3


def test_a_bound_is_earned_on_the_blocks_of_each_matrix_even_in_one_storage():
    (short, long), x = torch.randn(32, 256).expand(2, -1, -1).contiguous(), with_an_outlier(256)
    declare(short, ActivationBlocks(256, 32))
    declare(long, ActivationBlocks(256, 256))
    assert simulated_error(long, x) > 2 * simulated_error(short, x) > 0


@pytest.mark.parametrize("fused", [False, True])
def test_the_cache_is_simulated_in_16_bits(fused):
    query, key, value = torch.randn(3, 1, 2, 8, 16)

    def attend(has_cache, key=key, value=value):
        with Simulation(Scheme(PRECISIONS["int4"], True, has_cache=has_cache), []) as simulation:
            q, k, v = map(simulation.given, (query, key, value))
            return F.scaled_dot_product_attention(q, k, v) if fused else (q @ k.mT).softmax(-1) @ v

    assert torch.equal(attend(True), attend(False, key.half().float(), value.half().float()))
    assert not torch.equal(attend(True), attend(False))
