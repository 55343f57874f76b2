"""The engine ort-genai on tiny models, with no download: tools/test tank/test_ort_genai.py"""

import operator
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers

import sharkbench
from sharkbench.core.generation import Generation
from sharkbench.engines import ort_genai
from sharkbench.errors import RequestError
from tests import tiny

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime_genai"), reason="needs the extra ort-genai")

VOCABULARY = 200
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SETTINGS = SIZES | tiny.HEADS | tiny.TOKENS | {"initializer_range": 0.1, "max_position_embeddings": 64}
ONE_VARIANT = ["ort-genai.algo_config=default", "ort-genai.block_size=32"]


def make(kind="llama", **changes):
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(kind, **SETTINGS | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def bench(folder, model=None, **options):
    (model or make()).save_pretrained(folder)
    sizes = {"prompt_len": 12, "new_tokens": 6, "processes": 1, "iterations": 1, "threads": 1}
    (result,) = sharkbench.compile_and_bench(folder, engines=["ort-genai"], **sizes | options)
    return result


def test_fp32_of_a_model_that_is_cut_and_drawn_at_random(tmp_path):
    result = bench(tmp_path, make("qwen3"), weights="random", layers=1)
    assert (result.status, result.error, result.details["graph"]) == ("ok", None, "default")
    assert result.check.relative_error < 1e-5 and result.generation.tokens_per_s > 0


def test_prompts_of_several_lengths_race_both_heads(tmp_path):
    result = bench(tmp_path, batch_size=3)
    assert (result.status, set(result.details["relative_speeds"])) == ("ok", {"default", "prune_lm_head=off"})


def test_int8(tmp_path):
    result = bench(tmp_path, precision="int8")
    assert (result.status, result.error, result.weight_types[0]) == ("ok", None, "int8")


def test_int4_races_its_quantisers_and_has_a_loss(tmp_path):
    model = make(tie_word_embeddings=True)
    result = bench(tmp_path, model, precision="int4", engine_options=ONE_VARIANT[1:])
    assert (result.status, result.error, result.weight_types[0]) == ("ok", None, "int4")
    assert len(result.details["relative_speeds"]) == 2 and result.quantisation_loss


@pytest.mark.parametrize(
    ("kind", "changes", "options"),
    [
        ("qwen3", {"tie_word_embeddings": True}, ["algo_config=k_quant_mixed", "fuse_mlp_gate_up=on"]),
        ("phi3", {"original_max_position_embeddings": 64}, ["algo_config=default"]),
        ("phi", {"head_dim": 32, "layer_norm_eps": 1e-6}, ["algo_config=default"]),  # Its builder assumes that epsilon.
        ("mistral", {"sliding_window": 7}, ["algo_config=k_quant"]),
        (
            "gemma3_text",
            {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]},
            ["algo_config=default"],
        ),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, ["algo_config=default"]),
    ],
)
def test_its_int4_weights_are_read_back(tmp_path, kind, changes, options):
    """With fp32 activations, so that nothing but the weights is rounded."""
    options = [f"ort-genai.{each}" for each in (*options, "block_size=32", "accuracy_level=1")]
    result = bench(tmp_path, make(kind, **changes), precision="int4", engine_options=options)
    assert (result.status, result.error) == ("ok", None)
    assert result.check.relative_error < 1e-4


def test_a_graph_that_lacks_a_layer_is_wrong(tmp_path, monkeypatch):
    variant = ort_genai._variant
    monkeypatch.setattr(
        ort_genai, "_variant", lambda *given: variant(*given[:-1], given[-1] | {"num_hidden_layers": "1"})
    )
    assert bench(tmp_path).status == "wrong"


def test_int4_is_wrong_against_weights_that_are_not_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(ort_genai, "_restore", operator.is_)
    assert bench(tmp_path, make(intermediate_size=192), precision="int4", engine_options=ONE_VARIANT).status == "wrong"


@pytest.mark.parametrize("rows", [1, 2])
def test_a_row_goes_on_after_its_end_token_until_the_cache_is_full(tmp_path, monkeypatch, rows):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from sharkbench.engines.ort_genai.export import export
    from sharkbench.engines.ort_genai.library import GenAiDecoder

    export(model := make(), tmp_path, "fp32", {"prune_lm_head": "true"})
    decoder = GenAiDecoder(tmp_path, Generation(rows, 1, 8, VOCABULARY, (2,), 0), 1, True)
    for column in (1, 5, 0):  # In the prompt, in the answer, and afresh.
        ids = np.arange(8 * rows).reshape(rows, 8)
        ids[0, column] = VOCABULARY - 1
        logits = [decoder.prefill({"input_ids": ids[:, :3], "attention_mask": np.ones((rows, 3))})]
        logits += map(decoder.decode, ids.T[3:])
        np.testing.assert_allclose(np.stack(logits, 1), model(torch.tensor(ids)).logits[:, 2:].detach(), atol=1e-4)


def test_what_it_cannot_do_is_named(tmp_path):
    beams = bench(tmp_path / "llama", num_beams=2)
    assert beams.status == "skipped" and "--num-beams 1" in beams.error
    other = bench(tmp_path / "gpt2", tiny.model("GPT2LMHeadModel"))
    assert other.status == "failed" and "GPT2LMHeadModel" in other.error and "Leave out ort-genai" in other.error
    with pytest.raises(RequestError, match="no 16-bit graph"):
        bench(tmp_path / "llama", precision="fp16")
