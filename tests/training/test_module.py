"""Fine-tuning a tiny checkpoint through an Artifact, and racing it."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import sharkbench
from sharkbench.errors import RequestError
from tests import tiny
from tests.support import run_cli

RATE = 1e-3
OPTIONS = {"mode": "train", "batch_size": 3, "seq_len": 9, "num_labels": 4, "learning_rate": RATE}
WITHOUT_PYTORCH = """
import sys, numpy
sys.modules.update(torch=None, transformers=None)
import sharkbench
module = sharkbench.load(sys.argv[1])
assert module.train_step(input_ids=numpy.ones((3, 9), int), labels=[0, 1, 3])["loss"] > 0
module.save_pretrained(sys.argv[2])
"""


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    tiny.model("BertForSequenceClassification", num_hidden_layers=1).save_pretrained(folder)
    (folder / "vocab.txt").write_text("".join(f"token{index}\n" for index in range(tiny.VOCABULARY)))
    return folder


@pytest.fixture(scope="module")
def artifact(checkpoint, tmp_path_factory):
    with pytest.warns(UserWarning, match="The head is new"):
        return sharkbench.compile(checkpoint, output=tmp_path_factory.mktemp("training") / "artifact", **OPTIONS)


@pytest.fixture
def module(artifact):
    return sharkbench.load(artifact)


def batch(seed=0):
    rng = np.random.default_rng(seed)
    mask = (np.arange(9) < rng.integers(3, 10, (3, 1))).astype(int)
    return {
        "input_ids": rng.integers(1, tiny.VOCABULARY, (3, 9)),
        "attention_mask": mask,
        "labels": rng.integers(0, 4, 3),
    }


def tensors(arrays):
    return {name: torch.from_numpy(each) for name, each in arrays.items()}


def losses(module, steps=3):
    return [module.train_step(**batch(seed))["loss"] for seed in range(steps)]


pytestmark = pytest.mark.slow


def test_it_follows_pytorch_and_saves_what_transformers_loads(module, tmp_path):
    module.dropout = False
    module.save_pretrained(tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(20):
        module.learning_rate = optimizer.param_groups[0]["lr"] = RATE * min(step / 5, 1)
        (loss := model(**tensors(batch(step))).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        assert module.train_step(**batch(step)) == {"loss": pytest.approx(loss.item(), rel=1e-4)}
    module.save_pretrained(tmp_path)
    saved, report = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(
        saved(**tensors(batch(99))).logits, model(**tensors(batch(99))).logits, atol=1e-4, rtol=0
    )
    # No batch reaches the last position, so only weight decay has moved it.
    last = [each.bert.embeddings.position_embeddings.weight[-1] for each in (saved, model)]
    torch.testing.assert_close(*last, rtol=2e-6, atol=0)
    assert len(transformers.AutoTokenizer.from_pretrained(tmp_path)) >= tiny.VOCABULARY


def test_dropout_follows_the_seed_and_the_step(module):
    module.learning_rate = 0
    first = [module.train_step(**batch())["loss"] for _ in range(3)]
    module.reset()
    assert len(set(first)) == 3 and [module.train_step(**batch())["loss"] for _ in range(3)] == first
    module.reset()
    module.seed = 1
    assert module.train_step(**batch())["loss"] not in first
    module.dropout = False
    assert module.train_step(**batch()) == module.train_step(**batch())


def test_training_resumes_from_a_state(module, artifact):
    losses(module)
    (resumed := sharkbench.load(artifact)).reset(module.state())
    assert losses(resumed) == losses(module)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"labels": [0, 1, 4]}, "labels holds 4. Expected values from 0 to 3, or -100"),
        ({"labels": [0, -1, 2]}, "from 0 to 3, or -100"),
        ({"labels": [0, 1]}, "labels has shape"),
        ({"label": [0, 1, 2]}, r"no input named label\. .*labels: int64\[3\]\.$"),
    ],
)
def test_a_bad_batch_changes_nothing(module, change, words):
    losses(module, 1)
    before = module.state()
    with pytest.raises(RequestError, match=words):
        module.train_step(**batch() | change)
    np.testing.assert_equal(module.state(), before)


def test_misuse(module, bert_artifact, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RequestError, match="Choose a new folder"):
        module.save_pretrained(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(RequestError, match="This Artifact trains"):
        module.predict(text="a")
    with pytest.raises(RequestError, match="--mode train"):
        sharkbench.load(bert_artifact).train_step(**batch())
    for name, value in (("dropout", 0.2), ("seed", -1), ("learning_rate", 1e40), ("learning_rate", "1e-3")):
        setattr(module, name, value)
        with pytest.raises(RequestError, match=f"{name} must be"):
            module.train_step(**batch())


def test_it_needs_no_pytorch(artifact, tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH, artifact, tmp_path], check=True)
    assert json.loads((tmp_path / "config.json").read_text())["id2label"].keys() == set("0123")


def test_the_race_leaves_out_who_cannot_train(checkpoint, artifact, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    done = run_cli(
        "compile-and-bench",
        checkpoint,
        *flags,
        "--processes=1",
        "--iterations=2",
        "--json",
        tmp_path / "r.json",
        check=True,
    )
    results = {each["engine"]: each for each in json.loads((tmp_path / "r.json").read_text())["results"]}
    assert {name: each["status"] for name, each in results.items()} == {"iree": "ok", "torch": "ok", "ort": "skipped"}
    speed = results["iree"]["training"]
    assert results["iree"]["recipe"] == "tuned" and speed["samples_per_s"] == pytest.approx(3 * speed["steps_per_s"])
    assert all(words in done.stdout for words in ("training with adamw", "steps/s", "samples/s", "peak MB"))
