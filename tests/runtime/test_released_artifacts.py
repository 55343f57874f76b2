"""Artifacts that release 0.1.0 (commit caafde1) wrote for cpu:x86-64-v2. The expected answers are Transformers'."""

from pathlib import Path

import pytest

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.runtime.compatibility import find_device

RELEASED = Path(__file__).parents[1] / "data/artifacts-format-2"


def load(task, scratch):
    """Where its module cannot run, it is built again from its Program."""
    folder = RELEASED / task
    _, obstacle = find_device(Manifest.open(folder), folder)
    return sharkbench.load(sharkbench.compile(folder, scratch / "rebuilt") if obstacle else folder)


def test_a_text_classifier(tmp_path):
    (answer,) = load("text-classification", tmp_path).predict(text="a cat")
    scores = {each["label"]: each["score"] for each in answer["labels"]}
    assert scores == pytest.approx({"LABEL_0": 0.5481, "LABEL_1": 0.4519}, abs=1e-4)
    assert (answer["token_count"], answer["cut_tokens"]) == (5, 0)


def test_a_chat_model(tmp_path):
    module, expected = load("text-generation", tmp_path), [55, 88, 27, 27]
    assert module.predict(text="a cat", max_new_tokens=4) == [
        {"text": "Rs66", "tokens": expected, "is_complete": False}
    ]
    assert module.generate(input_ids=[[1, 64, 70, 3, 72, 70, 89, 66, 35]], max_new_tokens=4).tolist() == [expected]
    messages = [{"role": "user", "content": "a cat"}]
    assert module.chat(messages, max_new_tokens=4) == {"text": "Rs66", "tokens": expected, "is_complete": False}
    assert "".join(module.chat(messages, max_new_tokens=4, stream=True)) == "Rs66"
