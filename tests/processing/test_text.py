import json

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sharkbench import RequestError
from sharkbench.processing.chat import ChatTemplate
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.streamer import WINDOW, TextStreamer
from tests import tiny


def test_a_character_is_streamed_whole(tmp_path):
    tokenizer, pieces = Tokenizer(tiny.save_tokenizer(tmp_path)), []
    stream = TextStreamer(tokenizer.decode, pieces.append, tokenizer.cleans_spaces)
    for token in tokenizer.encode("a é", chat=False):
        stream.add(token)
    assert pieces == ["a", " ", "é"]


@pytest.fixture(scope="module")
def sentence_pieces(tmp_path_factory):
    """Like Llama's: it drops a text's first space, and spells other characters in bytes."""
    pieces = ["<s>", "▁", "a", "b", "▁a", "ab", "▁ab", *(f"<0x{byte:02X}>" for byte in "é🦈\n".encode())]
    merges = [("▁", "a"), ("a", "b"), ("▁a", "b")]
    model = tokenizers.models.BPE({piece: n for n, piece in enumerate(pieces)}, merges, byte_fallback=True)
    backend, decoders = tokenizers.Tokenizer(model), tokenizers.decoders
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    backend.decoder = decoders.Sequence(steps)
    backend.add_special_tokens(["<s>"])
    backend.save(str((folder := tmp_path_factory.mktemp("pieces")) / "tokenizer.json"))
    return Tokenizer(folder)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(["a", "b", " ", " ab", "é", "🦈" * 5, "\n", "<s>" * WINDOW]), min_size=12, max_size=60),
    st.lists(st.text("ab é\n", min_size=2, max_size=4), max_size=1),
)
def test_pieces_add_up_to_the_text_before_a_stop_string(sentence_pieces, parts, stops):
    tokens, pieces = sentence_pieces.encode("".join(parts), chat=False), []
    stream, whole = TextStreamer(sentence_pieces.decode, pieces.append, False, stops), sentence_pieces.decode(tokens)
    for token in tokens:
        stream.add(token)
    expected, stop, _ = whole.lstrip().partition(stops[0] if stops else "none")
    assert stream.is_stopped == bool(stop)
    assert expected.startswith("".join(pieces)) and len(expected) - len("".join(pieces)) <= 3 * len(stops)
    assert stream.finish(whole.lstrip()) == "".join(pieces) == expected


def test_a_streamed_token_decodes_only_a_few_before_it(sentence_pieces):
    sizes = []

    def decode(tokens, after):
        sizes.append(len(tokens) + len(after))
        return sentence_pieces.decode(tokens, after)

    stream = TextStreamer(decode, lambda piece: None, False)
    for token in sentence_pieces.encode("ab 🦈é " * 100, chat=False):
        stream.add(token)
    assert len(sizes) > 800 and max(sizes) < 3 * WINDOW


def test_a_conversation_is_rendered_as_transformers_does(tmp_path):
    source = (
        "{{ bos_token }}\n  {% for each in messages %}\n{{ each | tojson(sort_keys=True) }}\n{% endfor %}{{ tools }}"
    )
    library = transformers.AutoTokenizer.from_pretrained(tiny.save_tokenizer(tmp_path, source))
    messages = [{"role": "system", "content": " é "}, {"role": "assistant", "content": "", "reasoning": "{{ 1 }}"}]
    expected = library.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert ChatTemplate.find(tmp_path).render_conversation(messages) == expected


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
