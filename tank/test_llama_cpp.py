"""The engine llama-cpp on tiny models, with no download: tools/test tank/test_llama_cpp.py"""

import operator
from importlib.util import find_spec

import pytest

import sharkbench
from sharkbench.engines import llama_cpp
from tests import tiny
from tests.quantised import SIZES, decoder

pytestmark = pytest.mark.skipif(not find_spec("llama_cpp"), reason="needs the extra llama-cpp")

ONE_VARIANT = ["llama-cpp.flash_attention=off"]
WINDOWS = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def bench(folder, model, **options):
    model.save_pretrained(folder)
    sizes = {"prompt_len": 12, "new_tokens": 6, "processes": 1, "iterations": 1, "threads": 1}
    (result,) = sharkbench.compile_and_bench(folder, engines=["llama-cpp"], **sizes | options)
    return result


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 16}}),
        ("mistral", {"sliding_window": None}),
        ("mixtral", {"num_local_experts": 3}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
        (
            "qwen3_moe",
            {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
        ),
        ("phi3", {"original_max_position_embeddings": 128}),
        ("gemma2", {"head_dim": 16, "query_pre_attn_scalar": 16, **WINDOWS}),
        ("gemma3_text", {"head_dim": 16, "query_pre_attn_scalar": 16, **WINDOWS}),
        ("gpt_oss", {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2, **WINDOWS}),
        ("gpt2", {"n_inner": 96, "num_key_value_heads": 4}),
    ],
)
def test_each_architecture(tmp_path, kind, changes):
    result = bench(tmp_path, decoder(kind, **changes), precision="fp16", engine_options=ONE_VARIANT)
    assert (result.outcome, result.error) == ("ok", None)


def test_a_model_that_also_reads_images_gives_its_language_model(tmp_path):
    text = SIZES | {"head_dim": 16, "query_pre_attn_scalar": 16, **WINDOWS}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = decoder("gemma3", text_config=text, vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4)
    result = bench(tmp_path, model, precision="fp16", engine_options=ONE_VARIANT)
    assert (result.outcome, result.error) == ("ok", None)


def test_fp32_with_padding_and_beams(tmp_path):
    result = bench(tmp_path, decoder(), batch_size=2, num_beams=2, engine_options=ONE_VARIANT)
    assert (result.outcome, result.error) == ("ok", None)


def test_int4_races_its_files_and_has_a_loss(tmp_path):
    result = bench(tmp_path, decoder(hidden_size=256, intermediate_size=256, initializer_range=0.05), precision="int4")
    assert (result.outcome, result.error, len(result.details["relative_speeds"])) == ("ok", None, 4)
    assert result.quantisation_loss.kl_divergence > 0 and llama_cpp.NO_K_QUANT not in result.notes


def test_a_k_quant_that_holds_none_says_so(tmp_path):
    result = bench(tmp_path, decoder(), precision="int4", engine_options=[*ONE_VARIANT, "llama-cpp.type=Q4_K_M"])
    assert llama_cpp.NO_K_QUANT in result.notes


def test_int4_is_wrong_against_weights_that_are_not_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(llama_cpp, "_restore", operator.is_)
    options = [*ONE_VARIANT, "llama-cpp.type=Q4_0"]
    assert bench(tmp_path, decoder(), precision="int4", engine_options=options).status == "wrong"


def test_another_architecture_is_named(tmp_path):
    result = bench(tmp_path, tiny.model("T5ForConditionalGeneration"))
    assert (result.status, "Leave out llama-cpp" in result.error) == ("failed", True)
