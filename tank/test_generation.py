"""Real checkpoints give Transformers' tokens. It needs espeak-ng. Run it with: tools/test tank/test_generation.py"""

import subprocess

import pytest
import transformers

import sharkbench
from sharkbench.processing.audio import Ear
from tests import tiny
from tests.support import run_cli, transformers_tokens, until_end

NEW_TOKENS = 48
TEXTS = ["translate English to German: The weather in the mountains changes quickly in spring.", "The capital of Peru"]
SPOKEN = "Please call me tomorrow morning, because the meeting has been moved."


def assert_same_tokens(module, model, inputs):
    for beams in (1, 4):
        found = module.generate(**inputs, max_new_tokens=NEW_TOKENS, num_beams=beams)
        assert until_end(found, model) == transformers_tokens(model, inputs, NEW_TOKENS, beams)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "google-t5/t5-small"])
def test_text(tmp_path, name):
    artifact = sharkbench.compile(name, tmp_path, batch_size=2, num_beams=4, prompt_len=32, new_tokens=NEW_TOKENS)
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    cls = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model, module = cls.from_pretrained(name, dtype="float32"), sharkbench.load(artifact)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right" if has_encoder else "left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(TEXTS, padding=True, return_tensors="np")
    assert_same_tokens(module, model, inputs)
    answers = module.predict(text=TEXTS, chat=False, max_new_tokens=NEW_TOKENS)
    expected = tokenizer.batch_decode(transformers_tokens(model, inputs, NEW_TOKENS, 4), skip_special_tokens=True)
    assert [answer["text"].split() for answer in answers] == [text.split() for text in expected]


def test_speech(tmp_path):
    name, recording = "openai/whisper-tiny", tmp_path / "spoken.wav"
    subprocess.run(["espeak-ng", "-s", "140", "-w", recording, SPOKEN], check=True)
    artifact = sharkbench.compile(name, tmp_path / "artifact", num_beams=4, new_tokens=NEW_TOKENS)
    model, module = transformers.WhisperForConditionalGeneration.from_pretrained(name), sharkbench.load(artifact)
    samples = Ear(tmp_path, 80, 3000).read(recording)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(samples, sampling_rate=16_000, return_tensors="pt")
    assert_same_tokens(module, model, inputs)
    for beams in (1, 4):
        (answer,) = module.predict(audio=recording, num_beams=beams)
        assert answer["tokens"] == model.generate(**inputs, num_beams=beams)[0].tolist()
    assert "call me tomorrow morning" in run_cli("run", artifact, "--audio", recording).stdout


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "WhisperForConditionalGeneration"])
def test_the_other_peers(tmp_path, name):
    options = {"engines": ["torch-compile", "openvino"], "new_tokens": 6, "processes": 1, "iterations": 1}
    inductor, openvino = sharkbench.compile_and_bench(tiny.save(name, tmp_path), **options)
    assert [(each.status, each.notes) for each in (inductor, openvino)] == [("ok", [])] * 2
    assert inductor.details["graphs"] > 0
