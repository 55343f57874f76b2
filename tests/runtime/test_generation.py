"""A compiled model with a sliding window, against Transformers."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import transformers

import sharkbench
from sharkbench.core.manifest import Manifest
from tests import tiny
from tests.support import SHARKBENCH, left_padded, run_cli, transformers_tokens, until_end, verdict_on

CAPACITY = 56
IDS = np.random.default_rng(0).integers(3, tiny.VOCABULARY, (5, CAPACITY)).tolist()


@pytest.fixture(scope="module")
def artifact(beams_artifact):
    return beams_artifact


@pytest.fixture(scope="module")
def module(artifact):
    return sharkbench.load(artifact, threads=2)


@pytest.fixture(scope="module")
def model(chat_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(chat_folder, dtype="float32")


@pytest.mark.parametrize("beams", [1, 3, 4])
@pytest.mark.parametrize("lengths", [[1], [37, 2], [16, 17, 32, 5, 9]], ids=str)
def test_left_padded_prompts_of_any_length_and_number(module, model, lengths, beams):
    inputs = left_padded([row[:length] for row, length in zip(IDS, lengths, strict=False)])
    found = module.generate(**inputs, max_new_tokens=19, num_beams=beams)
    assert until_end(found, model) == transformers_tokens(model, inputs, 19, beams)


def test_a_prompt_leaves_no_trace_in_the_next_and_padding_may_be_anywhere(module):
    first = module.generate(input_ids=[IDS[0][:3]], max_new_tokens=9)
    module.generate(input_ids=[IDS[1][: CAPACITY - 1]], max_new_tokens=1)
    padded = {"input_ids": np.int32([[*IDS[0][:3], *[0] * 99]]), "attention_mask": [[True] * 3 + [False] * 99]}
    assert np.array_equal(module.generate(**padded, max_new_tokens=9), first)


def test_rows_are_padded_after_their_end_token(module, model):
    found = module.generate(input_ids=np.arange(3, tiny.VOCABULARY)[:, None], num_beams=1, max_new_tokens=CAPACITY - 1)
    lengths = np.array(list(map(len, until_end(found, model))))
    assert lengths.min() < lengths.max() == found.shape[1] == CAPACITY - 1
    assert not found[np.arange(found.shape[1]) >= lengths[:, None]].any()


def test_a_long_prompt_leaves_the_others_in_its_batch_all_their_room(module, model):
    rows = module.generate(input_ids=np.arange(3, tiny.VOCABULARY)[:, None], num_beams=1, max_new_tokens=CAPACITY - 1)
    ended = [[first, *row] for first, row in enumerate(until_end(rows, model), 3) if row[-1] == 2]
    longest = max(ended, key=len)
    assert 2 * len(longest) > CAPACITY + 4
    found = module.generate(**left_padded([longest[:-1], longest[:1]]), num_beams=1)
    assert until_end(found, model) == [longest[-1:], longest[1:]]


def test_threads_take_turns(module):
    def answer(row):
        return module.generate(input_ids=[row[:6]], max_new_tokens=12).tolist()

    assert list(ThreadPoolExecutor(4).map(answer, IDS * 3)) == list(map(answer, IDS)) * 3


def test_memory_is_flat(module):
    def resident(prompts):
        module.generate(input_ids=[IDS[0][:2]] * prompts, num_beams=1, max_new_tokens=CAPACITY - 2)
        return psutil.Process().memory_info().rss

    before = resident(20)
    assert resident(200) - before < 2e6


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": [IDS[0]]}, "holds 56 tokens and the prompt takes 56"),
        ({"input_ids": [[5] * 50], "max_new_tokens": 7}, "--prompt-len 50 --new-tokens 7"),
        ({"input_ids": [[tiny.VOCABULARY]]}, "values from 0 to 98"),
        ({"input_ids": [5, 6]}, r"int64\[prompts, length\]"),
        ({"input_ids": [[5, 6], [7]]}, "Pad its rows"),
        ({"input_ids": [[5]], "attention_mask": [[0]]}, "has no tokens"),
        ({"input_ids": [[5]], "num_beams": 5}, "--num-beams 5"),
        ({"input_ids": [[5]], "max_new_tokens": 0}, "whole number"),
        ({"input_ids": [[5]], "do_sample": True}, "no input named do_sample"),
        ({}, "input_ids is missing"),
    ],
)
def test_refusals(module, inputs, message):
    with pytest.raises(sharkbench.RequestError, match=message):
        module.generate(**inputs)


def test_each_kind_of_artifact_points_to_its_own_use(module):
    with pytest.raises(sharkbench.RequestError, match=r"module\.generate"):
        module(input_ids=[[5]])
    with pytest.raises(sharkbench.RequestError, match="takes text"):
        module.predict(audio="a.wav")
    with pytest.raises(sharkbench.RequestError, match="--top-k is for an Artifact that ranks labels"):
        module.predict(text="a", top_k=2)
    with pytest.raises(sharkbench.RequestError, match=r"takes no do_sample.* max_new_tokens, num_beams"):
        module.predict(text="a", do_sample=True)


def test_weights_are_stored_once_and_narrow(artifact, model):
    stored = Manifest.open(artifact).weight_bytes
    assert 1 < stored["bf16"] / sum(2 * each.numel() for each in model.parameters() if each.ndim == 2) < 1.1
    assert stored["fp32"] < stored["bf16"] / 20


@pytest.mark.slow
def test_it_is_built_again_from_itself(tmp_path, artifact):
    assert verdict_on(sharkbench.compile(artifact, output=tmp_path)).fault is None


def test_the_readmes_command_runs(tmp_path, artifact):
    copy = shutil.copytree(artifact, tmp_path / "copy")
    command = (copy / "README.md").read_text().partition("    iree-run-module")[2].partition("\n\n")[0]
    subprocess.run(f"{sys.prefix}/bin/iree-run-module{command}", shell=True, cwd=copy, check=True)
    assert np.load(copy / "output_0.npy").shape == (8, tiny.VOCABULARY)


@pytest.mark.parametrize("chat", [True, False])
def test_run_streams_what_transformers_answers(tmp_path, artifact, module, model, chat_folder, chat):
    texts, tokenizer = ["café {{ 1 }}", "b"], transformers.AutoTokenizer.from_pretrained(chat_folder)
    options = [*(f"--text={text}" for text in texts), "--num-beams=1", *["--no-chat"] * (not chat)]
    done = run_cli("run", artifact, *options, "--new-tokens", 20, "--json", tmp_path / "out.json")
    answers = json.loads((tmp_path / "out.json").read_text())["answers"]
    assert (done.returncode, done.stdout) == (0, "".join(answer["text"] + "\n" for answer in answers))
    assert answers == module.predict(text=texts, max_new_tokens=20, num_beams=1, chat=chat)
    for text, answer in zip(texts, answers, strict=True):
        message = [[{"role": "user", "content": text}]]
        inputs = tokenizer.apply_chat_template(message, add_generation_prompt=True) if chat else tokenizer([text])
        (expected,) = transformers_tokens(model, inputs, 20)
        assert answer["tokens"] + [tokenizer.eos_token_id] * answer["is_complete"] == expected
        assert answer["text"].strip() == tokenizer.decode(expected, skip_special_tokens=True).strip()


def test_run_imports_no_pytorch_and_fails_when_the_cache_is_full(artifact):
    command = [sys.executable, "-X", "importtime", "-m", "sharkbench", "run", artifact, "--text", "x" * 51]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, imported & {"tokenizers", "torch", "transformers"}) == (2, {"tokenizers"})
    assert "The cache filled up" in done.stderr
    assert run_cli("run", artifact, "--text", "x" * 99).returncode == 2


def test_predict_gives_a_cut_answer_only_at_a_length_that_was_set(module):
    with pytest.raises(sharkbench.RequestError, match="filled up after 2 new tokens"):
        module.predict(text="x" * 50)
    (answer,) = module.predict(text="x" * 50, max_new_tokens=2)
    assert (len(answer["tokens"]), answer["is_complete"]) == (2, False)


@pytest.mark.slow
def test_run_into_a_closed_pipe_or_an_ascii_terminal(artifact):
    texts = " ".join(f"--text {letter}" for letter in "abcdefgh")
    command = (
        f"set -o pipefail; PYTHONIOENCODING=ascii {SHARKBENCH} run {artifact} {texts} --new-tokens 30 --num-beams 1"
    )
    assert "\\ufffd" in subprocess.check_output(["bash", "-c", command], text=True)
    assert subprocess.run(["bash", "-c", f"{command} | true"], capture_output=True, check=True).stderr == b""


@pytest.mark.slow
def test_profile_takes_one_entry_point(tmp_path, artifact):
    done = run_cli("profile", artifact, "--processes", 1, "--iterations", 2, "--json", tmp_path / "out.json")
    (profile,) = json.loads((tmp_path / "out.json").read_text())["profiles"]
    attention = [each["calls"] for each in profile["dispatches"] if each["kind"] == "attention"]
    assert (done.returncode, profile["entry_point"], attention) == (0, "decode", [2])
