import pytest

from tests import tiny


@pytest.fixture(scope="session")
def text_artifact(tmp_path_factory, compiled_once):
    """A classifier with its tokenizer."""
    folder = tiny.save_tokenizer(tiny.save("BertForSequenceClassification", tmp_path_factory.mktemp("model")))
    return compiled_once("text-artifact", folder, seq_len=9)


@pytest.fixture(scope="session")
def chat_artifact(tmp_path_factory, compiled_once):
    folder = tiny.save_tokenizer(tiny.save("GPT2LMHeadModel", tmp_path_factory.mktemp("model")))
    shapes = {"task": "text-generation", "prompt_len": 16, "new_tokens": 4}
    return compiled_once("chat-artifact", folder, **shapes)


@pytest.fixture(scope="session")
def beams_artifact(chat_folder, compiled_once):
    """It has a sliding window, and a cache of 56 tokens for two prompts with four beams each."""
    return compiled_once("beams-artifact", chat_folder, batch_size=2, num_beams=4, prompt_len=16, new_tokens=40)
