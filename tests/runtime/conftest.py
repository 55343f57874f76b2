import pytest

import sharkbench
from tests import tiny


@pytest.fixture(scope="session")
def text_artifact(tmp_path_factory):
    """A classifier with its tokenizer."""
    folder = tiny.save_tokenizer(tiny.save("BertForSequenceClassification", tmp_path_factory.mktemp("model")))
    return sharkbench.compile(folder, output=tmp_path_factory.mktemp("artifact"), seq_len=9)


@pytest.fixture(scope="session")
def chat_artifact(tmp_path_factory):
    folder = tiny.save_tokenizer(tiny.save("GPT2LMHeadModel", tmp_path_factory.mktemp("model")))
    shapes = {"task": "text-generation", "prompt_len": 16, "new_tokens": 4}
    return sharkbench.compile(folder, output=tmp_path_factory.mktemp("artifact"), **shapes)
