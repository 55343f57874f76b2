import json

import pytest

from sharkbench import RequestError
from sharkbench.processing.chat import ChatTemplate
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.streamer import TextStreamer
from tests import tiny


def test_a_character_is_streamed_whole(tmp_path):
    tokenizer, pieces = Tokenizer(tiny.save_tokenizer(tmp_path)), []
    stream = TextStreamer(tokenizer.decode, pieces.append, tokenizer.cleans_spaces)
    for token in tokenizer.encode("a é", chat=False):
        stream.add(token)
    assert pieces == ["a", " ", "é"]


def test_a_template_in_the_older_place_with_its_helpers(tmp_path):
    source = "{{ bos_token }}{% generation %}{{ messages | tojson }}{% endgeneration %}{{ strftime_now('%%') }}"
    settings = {"bos_token": {"content": "<s>"}, "chat_template": [{"name": "default", "template": source}]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    assert ChatTemplate.find(tmp_path).render("<é>") == '<s>[{"role": "user", "content": "<é>"}]%'


@pytest.mark.parametrize("source", ["{{ ''.__class__.__name__ }}", "{{ raise_exception('no') }}", "{% if %}"])
def test_a_template_is_sandboxed_and_its_failure_is_explained(source):
    with pytest.raises(RequestError, match="--no-chat"):
        ChatTemplate(source, {}).render("a")


def test_an_older_tokenizer_and_none(tmp_path):
    with pytest.raises(RequestError, match="no tokenizer"):
        Tokenizer(tmp_path)
    tiny.CONFIGS["GPT2"]().save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps({"a": 0, "b": 1, "ab": 2}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
    assert Tokenizer(tmp_path).encode("aba", chat=True) == [2, 0]
