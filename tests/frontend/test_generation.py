"""Shrunk architectures through the real compiler, past their windows and with padding, against Transformers."""

import numpy as np
import pytest
import torch
import transformers

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.errors import StageError
from sharkbench.frontend.lower import lower
from sharkbench.scenarios import GENERATION
from sharkbench.scenarios.generation.model.probing import probe
from tests import tiny
from tests.support import build_artifact, load_model, transformers_tokens, until_end, verdict_on

SHAPES = {"batch_size": 2, "prompt_len": 19, "new_tokens": 2 * tiny.WINDOW}


def assert_right(artifact):
    verdict = verdict_on(artifact)
    assert (verdict.fault, verdict.check.first_difference) == (None, None)
    assert verdict.check.relative_error < 1e-5


# Mistral is the model of the runtime's tests, and tank/test_shrunk.py has the others.
@pytest.mark.parametrize("name", ["gemma-2-2b", "gpt-oss-20b"])
@pytest.mark.slow
def test_the_catalogs_architectures(tmp_path, name):
    artifact = build_artifact(load_model(tiny.save_shrunk(name, tmp_path / "model"), tmp_path, **SHAPES), tmp_path)
    assert_right(artifact)
    assert Manifest.open(artifact).rewrites["fuse_rms_norm"] >= 10


@pytest.mark.parametrize("name", ["gpt-oss-20b"])
@pytest.mark.slow
def test_stock_has_no_kernel_of_ours(tmp_path, name):
    load = load_model(tiny.save_shrunk(name, tmp_path / "model"), tmp_path, **SHAPES, num_beams=2)
    artifact = build_artifact(load, tmp_path, "stock")
    assert_right(artifact)
    assert b"cached_attention" not in (artifact / "module.vmfb").read_bytes()


@pytest.mark.parametrize(("family", "recipe"), [("T5", "tuned")])
@pytest.mark.slow
def test_text_to_text(tmp_path, family, recipe):
    model = tiny.model(f"{family}ForConditionalGeneration")
    model.save_pretrained(tmp_path / "model")
    artifact = build_artifact(load_model(tmp_path / "model", tmp_path, **SHAPES, num_beams=3), tmp_path, recipe)
    assert_right(artifact)
    module, mask = sharkbench.load(artifact), np.arange(11) < np.array([[11], [4], [1]])
    inputs = {"input_ids": torch.randint(3, tiny.VOCABULARY, mask.shape).numpy(), "attention_mask": mask.astype(int)}
    for beams in (1, 3):
        found = module.generate(**inputs, max_new_tokens=9, num_beams=beams)
        assert until_end(found, model) == transformers_tokens(model, inputs, 9, beams)
    with pytest.raises(sharkbench.RequestError, match="--prompt-len 20"):
        module.generate(input_ids=[[5] * 20])


def test_a_window_that_only_the_mask_knows_of(tmp_path):
    sizes = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8, "num_hidden_layers": 2}
    kinds = {"layer_types": ["sliding_attention", "full_attention"], "use_sliding_window": True, "sliding_window": 5}
    transformers.Qwen2MoeConfig(**tiny.DECODER, **tiny.HEADS, **sizes, **kinds).save_pretrained(tmp_path / "model")
    load = load_model(tmp_path / "model", tmp_path, weights="random", task="text-generation")
    assert [call.window for call in probe(load).calls] == [5, 0]


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (lambda: transformers.OpenAIGPTConfig(vocab_size=20, n_embd=8, n_layer=1, n_head=1), "does not keep its keys"),
        (lambda: transformers.RwkvConfig(vocab_size=20, hidden_size=8, num_hidden_layers=2), "Transformers. cache"),
    ],
)
def test_a_model_whose_cache_cannot_be_kept_says_what_to_do(tmp_path, config, reason):
    config().save_pretrained(tmp_path / "model")
    load = load_model(tmp_path / "model", tmp_path, weights="random", task="text-generation", **SHAPES)
    with pytest.raises(StageError, match=f"({reason}).*--task causal-lm"):
        lower(GENERATION.entry_points(load), "tuned")
