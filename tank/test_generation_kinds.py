"""Shrunk models of each kind give Transformers' tokens, with no download: tools/test tank/test_generation_kinds.py"""

import pytest

import sharkbench
from sharkbench.errors import StageError
from sharkbench.frontend.lower import lower
from sharkbench.scenarios import GENERATION
from tests.frontend.test_generation_kinds import SHAPES, checked_artifact, shrunk

SPELT_OUT = {
    "bloom": {},
    "codegen": {},
    "falcon": {},
    "falcon alibi": {"alibi": True, "multi_query": False},
    "gpt_neo": {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 7},
    "gpt_neox_japanese": {},
    "gptj": {},
    "mpt": {},
    "xglm": {},
}
RECURRENT = {
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1]},
    "falcon_h1": {},
    "falcon_mamba": {},
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]},
    "jamba": {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {},
    "lfm2": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {},
    "mamba": {},
    "mamba2": {},
    "nemotron_h": {},
    "olmo_hybrid": {},
    "qwen3_5_text": {},
    "qwen3_next": {},
    "zamba": {},
    "zamba2": {},
}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 48, "long_factor": [4.0] * 48}
ROTARY = {
    "llama dynamic": {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
    "phi3 longrope": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 32},
}
EXPERTS = {
    name: {}
    for name in (
        "dbrx", "deepseek_v2", "deepseek_v3", "ernie4_5_moe", "glm4_moe", "granitemoe", "hunyuan_v1_moe", "jetmoe",
        "mixtral", "olmoe", "phimoe", "qwen2_moe", "qwen3_moe",
    )
}  # fmt: skip
KINDS = SPELT_OUT | RECURRENT | ROTARY | EXPERTS | {"gemma4_text": {}}
REFUSED = {
    "deepseek_v32": "layers of the kind indexed_attention",
    "llama4_text": "layers of the kind chunked_attention",
    "minimax": "cannot be run in steps",
    "openai-gpt": "does not keep its keys",
    "recurrent_gemma": "other logits in steps",
    "rwkv": "does not keep its keys",
    "xlstm": "cannot be run in steps",
}


@pytest.mark.parametrize("name", KINDS)
def test_served(tmp_path, name):
    checked_artifact(shrunk(tmp_path, name.split()[0], KINDS[name]), tmp_path)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(tmp_path, name):
    with pytest.raises(StageError, match=f"^capture.*{REFUSED[name]}"):
        lower(GENERATION.entry_points(shrunk(tmp_path, name)), "tuned")


@pytest.mark.parametrize(("name", "statuses"), [("bloom", ["ok"] * 4), ("mamba", ["ok", "ok", "skipped", "skipped"])])
def test_the_other_engines(name, statuses):
    options = {"task": "text-generation", "engines": ["iree", "torch", "ort", "openvino"], "processes": 1}
    results = sharkbench.compile_and_bench(f"architecture:{name}", **options, **SHAPES, iterations=1)
    assert [(each.status, each.notes[1:]) for each in results] == [(each, []) for each in statuses]
