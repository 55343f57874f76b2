"""Pairs of texts against the models' own libraries, and batches by length. PyTorch stands in for the Artifact."""

import numpy as np
import pytest
import torch
import transformers

import sharkbench
from sharkbench.core.signature import BATCH, LENGTH, EntryPoint, TensorSpec
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece, batches_of, stacked
from tests import tiny
from tests.processing.test_prediction import predictor
from tests.rows import save_with_words, sentences

PAIRS = [*zip(sentences(5), sentences(5, 1), strict=True), (sentences(1)[0] * 3, " ".join(sentences(9, 2)))]
NLI = {"id2label": {0: "contradiction", 1: "ENTAILMENT", 2: "neutral"}}
NLI["label2id"] = {name: index for index, name in NLI["id2label"].items()}


def as_items(pairs):
    return [Item("text", first, pair=second) for first, second in pairs]


@pytest.mark.parametrize("class_name", ["BertForSequenceClassification", "RobertaForSequenceClassification"])
def test_a_reranker_scores_as_its_library_does(tmp_path, class_name):
    from sentence_transformers import CrossEncoder

    folder = save_with_words(class_name, tmp_path / "model", num_labels=1, pad_token_id=0)
    if class_name.startswith("Roberta"):  # Its table of types has one row, and its tokenizer must give none.
        names = {"model_input_names": ["input_ids", "attention_mask"], "model_max_length": tiny.POSITIONS - 1}
        transformers.AutoTokenizer.from_pretrained(folder, **names).save_pretrained(folder)
    answers, library = predictor(folder, tmp_path, full_size=True)("text", *as_items(PAIRS)), CrossEncoder(str(folder))
    assert [each["score"] for each in answers] == pytest.approx(library.predict(PAIRS), abs=1e-5)
    logits = library.predict(PAIRS, activation_fn=torch.nn.Identity())
    assert [each["logit"] for each in answers] == pytest.approx(logits, abs=1e-5)
    assert [bool(each["cut_tokens"]) for each in answers] == [False] * 5 + [True]


def test_entailment_and_zero_shot_are_the_pipelines(tmp_path, caplog):
    folder = save_with_words("BertForSequenceClassification", tmp_path / "model", **NLI)
    predict, (text, other) = predictor(folder, tmp_path, full_size=True), PAIRS[0]
    (expected,) = transformers.pipeline("text-classification", folder)([{"text": text, "text_pair": other}])
    assert predict("text", *as_items(PAIRS[:1]))[0]["labels"][0] == pytest.approx(expected)
    pipeline = transformers.pipeline("zero-shot-classification", folder)
    for labels, multi_label in ((["ba", "ko lu", "mi"], False), (["ba", "ko lu"], True), (["ba"], False)):
        options = {"candidate_labels": labels, "hypothesis_template": "pa {} .", "multi_label": multi_label}
        for answer, expected in zip(
            predict("text", text, other, **options), pipeline([text, other], **options), strict=True
        ):
            assert [each["label"] for each in answer["labels"]] == expected["labels"]
            assert [each["score"] for each in answer["labels"]] == pytest.approx(expected["scores"], abs=1e-5)
    assert "judges entailment" not in caplog.text
    assert predict("text", text) and "judges entailment, so give it a --pair" in caplog.text
    for options, said in (
        ({"candidate_labels": "ba"}, "a list of"),
        ({"multi_label": True}, "go with --candidate-label"),
    ):
        with pytest.raises(sharkbench.RequestError, match=said):
            predict("text", text, **options)


def test_an_answer_is_the_likeliest_span_also_far_into_a_long_context(tmp_path):
    folder = save_with_words("BertForQuestionAnswering", tmp_path / "model")
    predict, tokenizer = predictor(folder, tmp_path, full_size=True), transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder).requires_grad_(False)
    for (question, context), answer in zip(PAIRS[:5], predict("text", *as_items(PAIRS[:5]), top_k=2), strict=True):
        outputs, words = model(**tokenizer(question, context, return_tensors="pt")), context.split()
        places = [0, *range(-len(words) - 1, -1)]
        starts, ends = (each[0, places].softmax(0)[1:] for each in (outputs.start_logits, outputs.end_logits))
        score, first, last = max((starts[a] * ends[b], a, b) for b in range(len(words)) for a in range(b + 1))
        assert (answer["answer"], answer["score"]) == (
            " ".join(words[first : last + 1]),
            pytest.approx(float(score), abs=1e-5),
        )
        assert context[answer["start"] : answer["end"]] == answer["answer"] and len(answer["spans"]) == 2
    long = " ".join(sentences(20))
    (answer,) = predict("text", Item("text", "ba be", pair=long), top_k=10_000)
    assert (answer["token_count"], answer["cut_tokens"]) == (len(long.split()) + 5, 0)
    assert (min(each["start"] for each in answer["spans"]), max(each["end"] for each in answer["spans"])) == (
        0,
        len(long),
    )
    for item, said in ((Item("text", long, pair="ba"), "question comes first"), ("ba", "--pair QUESTION CONTEXT")):
        with pytest.raises(sharkbench.RequestError, match=said):
            predict("text", item)


def test_62_short_and_2_long_texts_are_batched_by_length_and_answered_in_order(tmp_path):
    lengths = [256 if number in (5, 40) else 5 + number % 5 for number in range(64)]
    spec = TensorSpec("input_ids", "int64", (1, 8), symbols=(BATCH, LENGTH))
    entry = EntryPoint((spec,), (), {BATCH: (1, 65_536), LENGTH: (1, 512)})
    batches = batches_of([Piece({"input_ids": np.ones(length)}) for length in lengths], entry)
    slots = [stacked(batch, entry)["input_ids"].size for batch in batches]
    assert sum(slots) < 1.1 * sum(lengths) and len(slots) <= 6

    predict = predictor(save_with_words("BertModel", tmp_path / "model"), tmp_path, full_size=True)
    texts = sentences(40, longest=30)
    alone = [predict("text", text)[0]["embedding"] for text in texts]
    np.testing.assert_allclose([each["embedding"] for each in predict("text", *texts)], alone, atol=1e-5)
    with pytest.raises(sharkbench.RequestError, match="Pairs are for text-classification"):
        predict("text", *as_items(PAIRS))
