"""A translation model that was compiled with no sizes given, against Transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import sharkbench
from sharkbench.core.generation import Generation
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.decoding.forced_prompt import forced_decoder_prompt
from sharkbench.scenarios.generation.languages import generation_config, source_tokens
from sharkbench.scenarios.generation.model.languages import save_languages
from tests import tiny
from tests.support import open_model, run_cli

LIMIT, LANGUAGES = 150, ["eng_Latn", "fra_Latn", "deu_Latn"]
SAVED = {"num_beams": 2, "max_length": 12, "min_length": 6, "no_repeat_ngram_size": 2, "length_penalty": 2.0}
# Nearly all need an Artifact that takes half a minute to build.
pytestmark = pytest.mark.slow
LONG = "a bad cab " * 14


def nllb_tokenizer(**languages):
    vocabulary = {piece: n for n, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *"▁abcdefghij"])}
    return transformers.NllbTokenizer(vocab=vocabulary, merges=[], extra_special_tokens=LANGUAGES, **languages)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("translator"), nllb_tokenizer(src_lang="fra_Latn", tgt_lang="deu_Latn")
    sizes = tiny.STACKS | {"vocab_size": len(tokenizer), "decoder_start_token_id": 2, "max_position_embeddings": LIMIT}
    torch.manual_seed(1)
    model = transformers.M2M100ForConditionalGeneration(transformers.M2M100Config(**sizes))
    model.generation_config.update(**SAVED)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def artifact(tmp_path_factory, folder):
    return sharkbench.compile(folder, output=tmp_path_factory.mktemp("artifact"))


@pytest.fixture(scope="module")
def module(artifact):
    return sharkbench.load(artifact)


def translated(folder, text, source, target, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=source)
    model, inputs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder), tokenizer(text, return_tensors="pt")
    (row,) = model.generate(**inputs, forced_bos_token_id=tokenizer.convert_tokens_to_ids(target), **options)
    return inputs.input_ids.numpy(), row[1:].tolist()


@pytest.mark.parametrize("text", ["a cab", LONG], ids=["short", "long"])
def test_with_no_flag_it_answers_as_transformers_does(folder, module, text):
    ids, expected = translated(folder, text, "fra_Latn", "deu_Latn")
    (answer,) = module.predict(text=text)
    assert answer["tokens"] + [2] * answer["is_complete"] == expected == module.generate(input_ids=ids)[0].tolist()


def test_a_prompt_runs_at_the_least_length_that_holds_it(module, monkeypatch):
    called, call = [], module._call
    monkeypatch.setattr(module, "_call", lambda name, inputs: called.append(name) or call(name, inputs))
    for length in (128, 129, LIMIT):
        module.generate(input_ids=[[5] * length], max_new_tokens=1, num_beams=1)
    assert [name for name in called if name != "reorder"] == ["prefill", f"prefill_{LIMIT}", f"prefill_{LIMIT}"]
    with pytest.raises(sharkbench.RequestError, match=f"Shorten it. The model itself takes no more than {LIMIT}"):
        module.generate(input_ids=[[5] * (LIMIT + 1)])


def test_run_takes_both_languages(tmp_path, folder, artifact):
    languages = "--source-language", "deu_Latn", "--language", "eng_Latn"
    assert not run_cli("run", artifact, "--text", "a", *languages, "--json", tmp_path / "out.json").returncode
    (answer,) = json.loads((tmp_path / "out.json").read_text())["answers"]
    assert answer["tokens"] + [2] * answer["is_complete"] == translated(folder, "a", "deu_Latn", "eng_Latn")[1]


@pytest.mark.parametrize(
    ("make", "source", "target"),
    [
        (nllb_tokenizer, "fra_Latn", "deu_Latn"),
        (transformers.MBart50Tokenizer, "hi_IN", "fr_XX"),
        (transformers.MBartTokenizer, "ro_RO", "de_DE"),
    ],
)
def test_a_language_that_is_not_known_is_asked_for(tmp_path, make, source, target):
    tokenizer, generation = make(), Generation(1, 1, 9, 99, (2,), 1, 2, config={})
    save_languages(tokenizer, tmp_path)
    with pytest.raises(sharkbench.RequestError, match=f"translates into. Give --language CODE.*{target}"):
        generation_config(tmp_path, generation, None)
    with pytest.raises(sharkbench.RequestError, match=f"translates from. Give --source-language CODE.*{source}"):
        source_tokens(tmp_path, None)
    with pytest.raises(sharkbench.RequestError, match="has no --language xx"):
        generation_config(tmp_path, generation, "xx")
    marks, usual = source_tokens(tmp_path, source), tokenizer("a").input_ids
    expected = tokenizer._build_translation_inputs("a", None, source, target)
    assert [marks.get(token, token) for token in usual] == expected["input_ids"] != usual
    assert generation_config(tmp_path, generation, target) == {"forced_bos_token_id": expected["forced_bos_token_id"]}


def test_a_huge_text_is_refused_before_it_is_all_tokenized(module, monkeypatch):
    sizes, encode = [], Tokenizer.encode
    monkeypatch.setattr(Tokenizer, "encode", lambda *call: sizes.append(len(call[1])) or encode(*call))
    with pytest.raises(sharkbench.RequestError, match=f"takes {LIMIT} tokens. Shorten the text, or split it.$"):
        module.predict(text="a cab bad " * 1_000_000)
    assert sum(sizes) <= 100_000


def test_a_huge_text_is_refused_as_quickly_at_compile_time(tmp_path, folder):
    with pytest.raises(sharkbench.RequestError, match=f"the first 100,000 alone .* takes {LIMIT} tokens"):
        open_model(folder, tmp_path, text=("a cab bad " * 1_000_000,))


def test_a_line_that_is_too_long_is_named_before_any_work(tmp_path, artifact):
    (tmp_path / "texts.txt").write_text(f"a\n\n{LONG * 2}\nb\n")
    done = run_cli("run", artifact, "--text-file", tmp_path / "texts.txt")
    assert (done.returncode, done.stdout, "line 3 of" in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("-o", "copy/weights.irpa"),
        ("--json", "copy/manifest.json"),
        ("--json", "notes.json"),
        ("-o", "in.npz"),
        ("-o", "train.npz"),
    ],
)
def test_run_overwrites_no_input_and_no_file_of_another_kind(tmp_path, artifact, flag, name):
    shutil.copytree(artifact, tmp_path / "copy")
    np.savez(tmp_path / "in.npz", input_ids=[[5]])
    np.savez(tmp_path / "train.npz", logits=[[5]])
    (tmp_path / "notes.json").write_text('{"mine": 1}')
    before = (tmp_path / name).read_bytes()
    done = run_cli("run", "copy", "--inputs", "in.npz", flag, name, cwd=tmp_path)
    assert (done.returncode, done.stdout, "would overwrite" in done.stderr) == (2, "", True)
    assert (tmp_path / name).read_bytes() == before


def test_an_artifact_with_no_stored_config_takes_it_from_its_files(tmp_path, folder, artifact):
    copy = shutil.copytree(artifact, tmp_path / "copy")
    manifest = json.loads((copy / "manifest.json").read_text())
    for name in ("limit", "config", "unfollowed"):
        del manifest["signature"]["generation"][name]
    del manifest["signature_sha256"]
    (copy / "processor/languages.json").unlink()
    (copy / "manifest.json").write_text(json.dumps(manifest))
    target = nllb_tokenizer().convert_tokens_to_ids("eng_Latn")
    (saved := copy / "processor/generation_config.json").write_text(json.dumps(SAVED | {"forced_bos_token_id": target}))
    (answer,) = sharkbench.load(copy, verify=False).predict(text="a cab")
    assert answer["tokens"] + [2] * answer["is_complete"] == translated(folder, "a cab", "fra_Latn", "eng_Latn")[1]
    saved.write_text(json.dumps({"guidance_scale": 2}))
    with pytest.raises(sharkbench.RequestError, match="sets guidance_scale"):
        sharkbench.load(copy, verify=False).predict(text="a cab")


def test_a_speech_artifact_with_no_stored_config_takes_its_language_from_its_files(tmp_path):
    tokens = {"lang_to_id": {"<|en|>": 90, "<|hi|>": 92}, "task_to_id": {"translate": 94}, "no_timestamps_token_id": 98}
    (tmp_path / "generation_config.json").write_text(json.dumps(tokens | {"language": "hindi", "task": "translate"}))
    config = generation_config(tmp_path, Generation(1, 1, 9, 99, (2,), 1, 2, audio_seconds=30), None)
    assert forced_decoder_prompt(config) == [[92], [94], [98]]
