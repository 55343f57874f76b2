"""Loading the models that generate: tasks, shapes, the catalog, layouts and memory."""

import json
import re

import numpy as np
import pytest
import safetensors.torch
import torch

from sharkbench import RequestError
from sharkbench.core.case import Case
from sharkbench.sources import open_source
from tests import tiny
from tests.support import load_model, open_model, outputs_of, run_cli


@pytest.mark.parametrize(
    ("class_name", "task", "lengths"),
    [
        ("GPT2LMHeadModel", "text-generation", (20, 20)),
        ("T5ForConditionalGeneration", "text2text-generation", (128, 128)),
        ("BartForConditionalGeneration", "text2text-generation", (40, 39)),
        ("WhisperForConditionalGeneration", "automatic-speech-recognition", (None, 39)),
    ],
)
def test_the_task_is_inferred_and_the_lengths_fit_the_model(tmp_path, class_name, task, lengths):
    _, case = open_model(tiny.save(class_name, tmp_path / "model"), tmp_path)
    assert (case.task, (case.prompt_len, case.new_tokens)) == (task, lengths)


@pytest.mark.parametrize(
    ("class_name", "saved", "options", "expected"),
    [
        ("GPT2LMHeadModel", {"num_beams": 3}, {}, (3, None, 1000)),
        ("GPT2LMHeadModel", {"num_beams": 3}, {"num_beams": 1, "prompt_len": 9}, (1, None, None)),
        ("GPT2LMHeadModel", {"num_beams": 3}, {"full_size": False}, (None, None, None)),
        ("BartForConditionalGeneration", {}, {}, (None, 1000, 1000)),
        ("BartForConditionalGeneration", {}, {"new_tokens": 9}, (None, 1000, None)),
        ("BartForConditionalGeneration", {}, {"prompt_len": 9}, (None, None, 1000)),
        ("T5ForConditionalGeneration", {}, {}, (None, 2048, 2048)),
    ],
)
def test_compile_leaves_open_what_the_user_did_not_fix(tmp_path, class_name, saved, options, expected):
    model = tiny.model(class_name)
    model.generation_config.update(**saved)
    if hasattr(model.config, "max_position_embeddings"):
        model.config.max_position_embeddings = 1000
    model.save_pretrained(tmp_path / "model")
    _, case = open_model(tmp_path / "model", tmp_path, **{"full_size": True} | options)
    assert (case.num_beams, case.max_prompt_len, case.max_cache_len) == expected
    assert (case.prompt_len, case.new_tokens) == (options.get("prompt_len", 128), options.get("new_tokens", 128))


def test_a_model_with_128k_positions_gets_a_cache_of_bounded_size(tmp_path):
    case = Case("meta-llama/Llama-3.2-1B", weights="random", full_size=True)
    found = open_source(case, None, True, tmp_path).inspect(case)
    assert (found.case.max_cache_len, found.footprint.cache_bytes) == (8192, 512 << 20)


def test_a_single_forward_pass_is_still_there(tmp_path, chat_folder):
    assert outputs_of(load_model(chat_folder, tmp_path, task="causal-lm", seq_len=5))["logits"].shape == (1, 5, 99)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_len": 30, "new_tokens": 11}, "limit of 40 tokens"),
        ({"prompt_len": 3, "seq_len": 4}, "Give one of them"),
        ({"task": "causal-lm", "num_beams": 2}, "--num-beams is for generation"),
        ({"layers": 1}, "Add --weights random"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(RequestError, match=message):
        open_model(tiny.save("GPT2LMHeadModel", tmp_path / "model"), tmp_path, **options)


def test_a_users_prompts_are_timed_with_their_padding_on_the_left(tmp_path, chat_folder):
    np.savez(tmp_path / "in.npz", input_ids=[[5, 6, 7], [8, 9, 9]], attention_mask=[[1, 1, 1], [1, 0, 0]])
    load = load_model(chat_folder, tmp_path, inputs=str(tmp_path / "in.npz"), new_tokens=20)
    assert load.samples[0][0]["input_ids"].tolist() == [[5, 6, 7], [0, 0, 8]]
    assert (load.given, [steps for _, steps in load.samples]) == (1, [20, 20, 16, 16])


# As each model's card gives them.
@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("meta-llama/Llama-3.2-1B", 1.236),
        ("google/gemma-2-2b", 2.614),
        ("google/gemma-3-4b-it", 4.300),
        ("qwen3-0.6b", 0.596),
        ("mistralai/Mistral-7B-Instruct-v0.3", 7.248),
        ("openai/gpt-oss-20b", 20.915),
        ("openai/whisper-tiny", 0.038),
    ],
)
def test_the_catalog_has_each_models_size_with_no_download(tmp_path, name, billions):
    case = Case(name, weights="random")
    footprint = open_source(case, None, True, tmp_path).inspect(case).footprint
    assert footprint.weight_bytes / 4e9 == pytest.approx(billions, abs=1e-3)


@pytest.mark.slow
def test_a_model_that_cannot_fit_is_refused_with_options_that_do(tmp_path):
    done = run_cli("compile-and-bench", "gpt-oss-20b", "--weights", "random", "--offline", "--memory-limit", 20)
    assert (done.returncode, "83.7 GB of fp32 weights" in done.stderr, "golden" in done.stderr) == (2, True, False)
    layers = int(re.search(r"--weights random --layers (\d+)", done.stderr)[1])
    cases = [Case("gpt-oss-20b", weights="random", layers=count) for count in (layers, layers + 1)]
    fitting, larger = (open_source(case, None, True, tmp_path).inspect(case).footprint.needs() for case in cases)
    assert fitting <= 20e9 < larger


def test_a_cache_that_cannot_fit(tmp_path):
    case = Case("qwen3-0.6b", weights="random", batch_size=64, prompt_len=1000, new_tokens=2000)
    with pytest.raises(RequestError, match=r"--batch-size 11, or with --prompt-len 1\d\d --new-tokens 3\d\d"):
        open_source(case, None, True, tmp_path).inspect(case).footprint.require_fit(case, 20e9)


def test_random_weights_are_in_the_checkpoints_type_and_fewer_layers_keep_every_kind(tmp_path):
    config = tiny.shrunk("gemma-3-4b-it")
    config.text_config.num_hidden_layers, config.text_config.layer_types = (
        6,
        ["sliding_attention"] * 5 + ["full_attention"],
    )
    config.save_pretrained(tmp_path / "model")
    load = load_model(tmp_path / "model", tmp_path, weights="random", layers=2)
    assert load.model.config.text_config.layer_types == ["sliding_attention", "full_attention"]
    assert all(torch.equal(each, each.bfloat16().float()) for each in load.model.parameters())
    assert "random" in load.notes[0]


def test_a_multimodal_checkpoint_in_its_published_layout(tmp_path):
    folder = tiny.save_shrunk("gemma-3-4b-it", tmp_path / "model")
    saved = safetensors.torch.load_file(folder / "model.safetensors")
    assert {name.partition(".")[0] for name in saved} == {"language_model", "vision_tower", "multi_modal_projector"}
    loaded = load_model(folder, tmp_path).model.get_output_embeddings().weight
    assert torch.equal(loaded, saved["language_model.model.embed_tokens.weight"].float())


def test_mxfp4_experts_are_widened_exactly(tmp_path):
    folder, expected = tiny.save_shrunk("gpt-oss-20b", tmp_path / "model"), {}
    saved, magnitudes = (
        safetensors.torch.load_file(folder / "model.safetensors"),
        torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]),
    )
    for name in [name for name in saved if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = saved.pop(name).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32), dtype=torch.uint8)
        saved[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        saved[f"{name}_scales"] = scales = torch.randint(120, 125, codes.shape[:3], dtype=torch.uint8)
        values = torch.cat([magnitudes, -magnitudes])[codes.long()] * 2 ** (scales[..., None] - 127.0)
        expected[name] = values.flatten(2).mT
    safetensors.torch.save_file(saved, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": {"quant_method": "mxfp4"}}))
    loaded = dict(load_model(folder, tmp_path).model.named_parameters())
    torch.testing.assert_close({name: loaded[name] for name in expected}, expected, rtol=0, atol=0)

    drawn = load_model(folder, tmp_path, weights="random").model.model.layers[0].mlp.experts.down_proj
    assert 2 < len(drawn[0, :32, 0].abs().unique()) <= len(magnitudes)
