"""Saved settings, each against the model's own library. PyTorch stands in for the Artifact."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from sharkbench import RequestError
from sharkbench.core.signature import EntryPoint, TensorSpec
from sharkbench.processing.context import Context
from sharkbench.processing.encoding import TextPreparer
from sharkbench.processing.items import Item
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.streamer import TextStreamer
from tests import tiny, tiny_media
from tests.processing.test_prediction import PHOTO, noisy, predictor
from tests.support import open_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "A", "dog", "Dog", "cat", "##s"]
LONG = "rain falls on a tin roof, and then it stops for a while"
TEXTS = ["A Dog", " x ", LONG]
TEMPLATE = "{% for each in messages %}{{ each.role[0] }}[{{ each.content | trim }}]{% endfor %}"
TEMPLATE += "{{ eos_token }}{{ '>' if add_generation_prompt }}"


def change(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def word_pieces(folder, class_name="BertForSequenceClassification", **settings):
    tiny.save(class_name, folder)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False, model_max_length=12).save_pretrained(folder)
    change(folder / "tokenizer_config.json", **settings)
    return folder


def embedder(folder, class_name="BertModel", template=None, more=(), mode="mean"):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    plain = tiny.save_tokenizer(tiny.save(class_name, folder / "plain"), template)
    return SentenceTransformer(modules=[Transformer(str(plain)), Pooling(24, mode), *more])


def assert_same_embeddings(folder, scratch, tasks=("sentence-similarity", "feature-extraction")):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(str(folder))
    expected = [library.encode(text) for text in TEXTS]
    for task in tasks:
        found = predictor(folder, scratch, task=task, full_size=True)("text", *TEXTS)
        np.testing.assert_allclose([each["embedding"] for each in found], expected, atol=1e-5)
    return found


@pytest.mark.parametrize(
    "settings",
    [
        {"do_lower_case": True},
        {"added_tokens_decoder": {"11": {"content": "dogs", "special": False}}},
        {"truncation_side": "left"},
        {"split_special_tokens": True},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_the_tokenizer_is_the_one_that_transformers_resolves(tmp_path, settings):
    folder, text = word_pieces(tmp_path / "model", **settings), "A Dog [SEP] dogs " + "cat " * 9 + "a"
    library = transformers.pipeline("text-classification", str(folder), function_to_apply="none", top_k=None)
    expected = [each["score"] for each in library(text, truncation=True)[0]]
    (answer,) = found = predictor(folder, tmp_path, full_size=True)("text", text)
    assert sorted(found._arrays()["logits"][0], reverse=True) == pytest.approx(expected, abs=1e-5)
    assert answer["token_count"] == 12
    assert Tokenizer(tmp_path / "processor").encode(text, chat=False) == library.tokenizer(text).input_ids


def resolved_tokenizer(folder, scratch):
    source, _ = open_model(folder, scratch)
    (scratch / "processor").mkdir()
    for name, path in source.processor_files().items():
        shutil.copyfile(path, scratch / "processor" / name)
    return Tokenizer(scratch / "processor"), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("cleans", [True, False])
def test_spaces_before_punctuation_are_cleaned_up_as_saved_and_streamed_so(tmp_path, cleans):
    folder, text = tiny.save("T5ForConditionalGeneration", tmp_path / "model"), "a . a n't a ' a 've a n , a 'a "
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>", *"▁antve.,'")]
    transformers.T5Tokenizer(pieces, extra_ids=0, clean_up_tokenization_spaces=cleans).save_pretrained(folder)
    (own, library), written = resolved_tokenizer(folder, tmp_path), []
    stream, tokens = TextStreamer(own.decode, written.append, own.cleans_spaces), own.encode(text, chat=False)
    for token in tokens:
        stream.add(token)
    stream.finish(own.decode(tokens))
    assert "".join(written) == own.decode(tokens) == library.decode(tokens, skip_special_tokens=True)
    assert ("a. an't" in own.decode(tokens)) == cleans


def test_a_chat_template_has_the_special_tokens_of_the_tokenizers_class(tmp_path):
    folder = word_pieces(tmp_path / "model", "GPT2LMHeadModel")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"}))
    (folder / "chat_template.jinja").write_text("{{ cls_token }}{{ messages[0].content }}{{ sep_token }}")
    own, library = resolved_tokenizer(folder, tmp_path)
    expected = library.apply_chat_template([{"role": "user", "content": "dog"}])["input_ids"]
    assert own.encode("dog", chat=True) == expected == [2, 7, 3]


def test_only_the_mask_token_is_a_mask(tmp_path):
    folder = word_pieces(tmp_path / "model", "BertForMaskedLM", added_tokens_decoder={"11": {"content": "facemask"}})
    expected = transformers.pipeline("fill-mask", str(folder))("a facemask [MASK]")
    (found,) = predictor(folder, tmp_path)("text", "a facemask [MASK]")[0]["masks"]
    assert [each["score"] for each in found] == pytest.approx([each["score"] for each in expected], abs=1e-5)


def test_a_transcripts_blank_is_the_tokenizers_and_its_language_is_never_guessed(tmp_path):
    folder, samples = tiny_media.save("Wav2Vec2ForCTC", tmp_path / "model"), noisy(16_000, 0.5)
    change(folder / "tokenizer_config.json", pad_token="B")
    vocabulary = {letter: number for number, letter in enumerate(tiny_media.LETTERS)}
    features = transformers.Wav2Vec2FeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt")
    tokens = transformers.Wav2Vec2ForCTC.from_pretrained(folder)(**features).logits[0].argmax(-1)
    assert vocabulary["B"] in tokens
    expected = transformers.AutoTokenizer.from_pretrained(folder).decode(tokens)
    predict = predictor(folder, tmp_path, seq_len=len(samples))
    assert predict("audio", samples)[0]["text"] == " ".join(expected.split())
    (tmp_path / "processor/vocab.json").write_text(json.dumps({"eng": vocabulary, "fra": vocabulary}))
    with pytest.raises(RequestError, match=r"eng.*fra.* Set target_lang"):
        predict("audio", samples)


@pytest.mark.parametrize("options", [{}, {"add_generation_prompt": True, "max_length": 30}, {"restore_suffix": False}])
def test_an_embedder_renders_its_chat_template(tmp_path, options):
    library = embedder(tmp_path, "LlamaModel", TEMPLATE, mode="lasttoken")
    library[0].processing_kwargs = {"chat_template": options}
    library.prompts, library.default_prompt_name = {"query": "ask"}, "query"
    library.save(str(tmp_path / "model"), create_model_card=False)
    assert "message" in (tmp_path / "model/sentence_bert_config.json").read_text()
    assert assert_same_embeddings(tmp_path / "model", tmp_path)[-1]["cut_tokens"]


def test_an_embedder_has_its_saved_width_length_and_case(tmp_path):
    from sentence_transformers.sentence_transformer.modules import Normalize

    library = embedder(tmp_path, more=[Normalize()])
    library.truncate_dim, library[0].processing_kwargs = 10, {"text": {"max_length": 20}}
    library.save(str(tmp_path / "model"), create_model_card=False)
    change(tmp_path / "model/sentence_bert_config.json", do_lower_case=True)
    *_, last = assert_same_embeddings(tmp_path / "model", tmp_path)
    assert (last["embedding"].shape, last["token_count"]) == ((10,), 20)


def test_an_embedder_that_is_an_adapter_has_its_own_modules(tmp_path):
    import peft
    from sentence_transformers.sentence_transformer.modules import Dense

    library = embedder(tmp_path, more=[Dense(24, 8)], mode="cls")
    (tmp_path / "plain/1_Pooling").mkdir()
    change(tmp_path / "plain/1_Pooling/config.json", pooling_mode="max")
    change(tmp_path / "plain/config_sentence_transformers.json", truncate_dim=3)
    library.add_adapter(peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False))
    library.save(str(tmp_path / "model"), create_model_card=False)
    modules = json.loads((tmp_path / "model/modules.json").read_text())
    (tmp_path / "plain/modules.json").write_text(json.dumps(modules[:2]))
    assert not (tmp_path / "model/model.safetensors").exists()
    assert_same_embeddings(tmp_path / "model", tmp_path, ["sentence-similarity"])


@pytest.mark.parametrize("template", [None, TEMPLATE])
def test_a_causal_model_embeds_with_its_last_token(tmp_path, template):
    assert_same_embeddings(tiny.save_tokenizer(tiny.save("LlamaForCausalLM", tmp_path / "model"), template), tmp_path)


def test_a_setting_that_is_not_followed_is_refused_by_name(tmp_path):
    embedder(tmp_path).save(str(tmp_path / "saved"), create_model_card=False)
    pooler = {"text": {"method": "forward", "method_output_name": "pooler_output"}}
    for name, settings in {
        "config_kwargs": {"config_kwargs": {"num_hidden_layers": 0}},
        "is_split_into_words": {"processing_kwargs": {"text": {"is_split_into_words": True}}},
        "pooler_output": {"modality_config": pooler},
    }.items():
        change(shutil.copytree(tmp_path / "saved", tmp_path / name) / "sentence_bert_config.json", **settings)
        with pytest.raises(RequestError, match=f"saved with .*{name}"):
            open_model(tmp_path / name, tmp_path, task="sentence-similarity")
    with pytest.raises(RequestError, match="pooler_output"):
        predictor(tmp_path / name, tmp_path)("text", "a")


def test_a_template_that_rewrites_the_text_is_refused(tmp_path):
    folder = tiny.save_tokenizer(tiny.save("LlamaModel", tmp_path / "model"), "<{{ messages[0].content | upper }}>")
    with pytest.raises(RequestError, match="other tokens from its own library"):
        predictor(folder, tmp_path)("text", "a")


@pytest.mark.parametrize("place", ["saved", "sentence_transformers", "sbert_ce_default_activation_function"])
def test_a_reranker_has_its_saved_activation(tmp_path, place):
    from sentence_transformers import CrossEncoder

    folder, name = tmp_path / "model", "torch.nn.modules.linear.Identity"
    transformers.BertForSequenceClassification(transformers.BertConfig(**tiny.TEXT, num_labels=1)).save_pretrained(
        folder
    )
    tiny.save_tokenizer(folder, None)
    if place == "saved":
        CrossEncoder(str(folder), activation_fn=torch.nn.Tanh()).save(str(folder := tmp_path / "saved"))
    else:
        change(folder / "config.json", **{place: {"activation_fn": name} if place == "sentence_transformers" else name})
    library = CrossEncoder(str(folder)).eval()
    expected = library.activation_fn(library(library.preprocess(["a dog"]))["scores"])
    assert not isinstance(library.activation_fn, torch.nn.Sigmoid)
    (answer,) = predictor(folder, tmp_path)("text", "a dog")
    assert answer["labels"][0]["score"] == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
def test_entities_are_split_at_spaces_where_the_tokenizer_has_no_words(tmp_path):
    config = tiny.CONFIGS["Llama"]()
    config.id2label = dict(enumerate(["B-PER", "B-LOC", "B-ORG"]))
    transformers.LlamaForTokenClassification(config).save_pretrained(folder := tmp_path / "model")
    pieces = ["<unk>", "▁", "a", "b", "c", "▁a", "▁b", "▁c"]
    merges = [("▁", letter) for letter in "abc"]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({each: n for n, each in enumerate(pieces)}, merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    text = "abc ba cab a bb"
    expected = transformers.pipeline("ner", str(folder), aggregation_strategy="first")(text)
    found = predictor(folder, tmp_path)("text", text)[0]["entities"]
    assert [each["text"] for each in found] == text.split()
    assert [(each["label"], each["end"]) for each in found] == [
        (each["entity_group"], each["end"]) for each in expected
    ]
    assert [each["score"] for each in found] == pytest.approx([each["score"] for each in expected], abs=1e-5)


@pytest.mark.parametrize(("crops", "side"), [(True, 16), (False, 32)])
def test_the_processor_decides_the_size_of_an_image(tmp_path, crops, side):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**tiny_media.VISION | {"image_size": 48})).eval()
    processor = transformers.BitImageProcessor(size={"height": 32, "width": 32}, crop_size=16, do_center_crop=crops)
    for each in (model, processor):
        each.save_pretrained(tmp_path / "model")
    pixels = processor(PHOTO, return_tensors="pt").pixel_values
    assert pixels.shape[-1] == side
    (answer,) = predictor(tmp_path / "model", tmp_path)("image", PHOTO)
    np.testing.assert_allclose(answer["embedding"], model(pixels).pooler_output[0].detach(), atol=5e-3)


def test_the_files_of_a_released_artifact_still_answer(tmp_path):
    """It holds the checkpoint's own files, and no resolved.json."""
    folder = word_pieces(tmp_path, truncation_side="left")
    entry, text = EntryPoint((TensorSpec("input_ids", "int64", (1, 12)),), ()), "Dog " + "cat " * 20 + "a"
    (piece,) = TextPreparer(Context(folder, "text-classification", {}), entry)(Item("text", text))
    expected = transformers.AutoTokenizer.from_pretrained(folder)(text, truncation=True).input_ids
    assert piece.inputs["input_ids"].tolist() == expected
