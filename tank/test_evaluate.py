"""`evaluate` on every task and engine, with tiny models: tools/test tank/test_evaluate.py

The labels are what each model's own library answers, so fp32 must score perfectly on every engine.
"""

import json

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

import sharkbench
from tests import tiny, tiny_media
from tests.processing.test_pairs import NLI
from tests.processing.test_prediction import RATE, noisy
from tests.rows import TAGS, save_with_words, sentences, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXTS, OTHERS = sentences(40), sentences(40, 1)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("sharkbench.pipeline.qualify.CHOICE_SET_SECONDS", 0.02)
        yield


def evaluated(model, data, metric, value, /, **options):
    """Every engine in fp32 has that value, and in int8 one of its own."""
    results = sharkbench.evaluate(model, data, processes=1, iterations=4, **options)
    assert [(each.engine, each.precision, each.error) for each in results if each.status != "ok"] == []
    assert {each.quality.metric for each in results} == {metric} and all(each.items_per_s for each in results)
    for each in (each for each in results if each.case.precision == "fp32" and value is not None):
        assert (each.quality.value, each.quality.reference) == pytest.approx((value, value), rel=1e-3), each.engine
    assert results.recommended and "Recommended" in repr(results)
    return results


def photos(folder, count=12):
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 255, (3, 4, 3), np.uint8)
        (path := folder / f"{number}.png").parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).resize((40, 30)).save(path)
        yield path


def test_a_reranker_under_load_on_every_engine_that_has_streams(tmp_path):
    from sentence_transformers import CrossEncoder

    model = save_with_words("BertForSequenceClassification", tmp_path / "model", num_labels=1)
    pairs = [(query, text) for query in TEXTS[:10] for text in OTHERS[:4]]
    ranks = CrossEncoder(str(model)).predict(pairs).reshape(10, 4).argsort().argsort().ravel()
    data = write_csv(
        tmp_path / "a.csv", ["query", "passage", "relevance"], [(*a, b) for a, b in zip(pairs, ranks, strict=True)]
    )
    options = {"engines": "iree,torch,ort,openvino", "precision": "fp32", "concurrency": [1, 4], "threads": 2}
    results = evaluated(model, data, "ndcg@10", 1, **options)
    assert [list(each.details.get("relative_throughputs", ())) for each in results] == [[]] * 4 + [["1", "2"]] * 4


def test_an_embedder_with_scores_and_without(tmp_path):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(str(model := save_with_words("BertModel", tmp_path / "model")))
    scores = library.similarity_pairwise(library.encode(TEXTS), library.encode(OTHERS)).tolist()
    data = write_csv(tmp_path / "a.csv", ["sentence1", "sentence2", "score"], zip(TEXTS, OTHERS, scores, strict=True))
    evaluated(model, data, "spearman", 1, precision="fp32", batch_size=3)
    evaluated(model, data, "cosine", 1, metric="cosine")


def test_zero_shot_and_an_artifact_beside_its_reference(tmp_path):
    model, labels = save_with_words("BertForSequenceClassification", tmp_path / "model", **NLI), ["ba", "ko", "mi"]
    found = [each["labels"][0] for each in transformers.pipeline("zero-shot-classification", model)(TEXTS, labels)]
    data = write_csv(tmp_path / "a.csv", ["text", "label"], zip(TEXTS, found, strict=True))
    evaluated(model, data, "accuracy", 1, candidate_labels=labels, engines="ort", output=tmp_path / "best")
    (result,) = evaluated(tmp_path / "best", data, "accuracy", 1, candidate_labels=labels, reference=model)
    assert result.engine == "ort"


def test_entities(tmp_path):
    model = save_with_words("BertForTokenClassification", tmp_path / "model", **TAGS)
    found = transformers.pipeline("token-classification", model, ignore_labels=[])(TEXTS)
    rows = (
        {"tokens": text.split(), "ner_tags": [each["entity"] for each in own]}
        for text, own in zip(TEXTS, found, strict=True)
    )
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    evaluated(model, tmp_path / "a.jsonl", "entity_f1", 1)


def test_questions(tmp_path):
    model = save_with_words("BertForQuestionAnswering", tmp_path / "model")
    pairs = list(zip(TEXTS, OTHERS, strict=True))
    answers = sharkbench.load(sharkbench.compile(model, tmp_path / "out")).predict(pairs=pairs)
    rows = [(*pair, str({"text": ["other", each["answer"]]})) for pair, each in zip(pairs, answers, strict=True)]
    evaluated(model, write_csv(tmp_path / "a.csv", ["question", "context", "answers"], rows), "exact_match", 1)


def test_photos_by_class(tmp_path):
    model = tiny_media.save("ViTForImageClassification", tmp_path / "model")
    for path in list(photos(tmp_path / "photos")):
        (folder := path.parent / transformers.pipeline("image-classification", model)(str(path))[0]["label"]).mkdir(
            exist_ok=True
        )
        path.rename(folder / path.name)
    evaluated(model, tmp_path / "photos", "accuracy", 1)


@pytest.mark.parametrize("class_name", ["DetrForObjectDetection", "SegformerForSemanticSegmentation"])
def test_boxes_and_masks_are_scored_by_agreement(tmp_path, class_name):
    list(photos(tmp_path / "photos"))
    evaluated(
        tiny_media.save(class_name, tmp_path / "model"),
        tmp_path / "photos",
        "agreement",
        1,
        engines="iree",
        precision="fp32",
    )


def recordings(folder):
    for number in range(10):
        soundfile.write(folder / f"{number}.wav", noisy(RATE, 0.3 + number / 20), RATE, "FLOAT")
        yield f"{number}.wav"


def test_transcripts(tmp_path):
    model, files = tiny_media.save("Wav2Vec2ForCTC", tmp_path / "model"), list(recordings(tmp_path))
    pipeline = transformers.pipeline("automatic-speech-recognition", model)
    rows = [(name, pipeline(soundfile.read(tmp_path / name, dtype="float32")[0])["text"]) for name in files]
    evaluated(model, write_csv(tmp_path / "a.csv", ["audio", "text"], rows), "wer", 0, precision="fp32")


@pytest.mark.parametrize("task", ["causal-lm", "text-generation"])
def test_perplexity(tmp_path, task):
    model = tiny.save_tokenizer(tiny.save("LlamaForCausalLM", tmp_path / "model"), None)
    texts, library = sentences(9, longest=8), transformers.AutoModelForCausalLM.from_pretrained(model)
    rows = [torch.tensor([row]) for row in transformers.AutoTokenizer.from_pretrained(model)(texts)["input_ids"]]
    loss = sum(library(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    expected = np.exp(loss / sum(row.numel() - 1 for row in rows))
    data = write_csv(tmp_path / "a.csv", ["text"], zip(texts))
    results = evaluated(model, data, "perplexity", expected, task=task, calibration=data, concurrency=2, threads=2)
    assert results[3].details["calibration"]["smoothed"] > 0


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}])
def test_generated_answers_and_onnx_runtimes_folder_for_them(tmp_path, options):
    model = tiny.save_tokenizer(tiny.save("T5ForConditionalGeneration", tmp_path / "model"), None)
    library, tokenizer = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(model),
        transformers.AutoTokenizer.from_pretrained(model),
    )
    texts = [*TEXTS[:8], " ".join(TEXTS[:9])]
    generated = (
        library.generate(torch.tensor([tokenizer.encode(text)]), max_new_tokens=5, **options)[0] for text in texts
    )
    answers = [tokenizer.decode(each, skip_special_tokens=True).lstrip() for each in generated]
    (tmp_path / "a.jsonl").write_text(
        "\n".join(json.dumps({"text": a, "target": [b]}) for a, b in zip(texts, answers, strict=True))
    )
    evaluated(model, tmp_path / "a.jsonl", "exact_match", 1, precision="fp32", new_tokens=5, **options)
    module = sharkbench.load(sharkbench.compile(model, tmp_path / "out", engine="ort", new_tokens=5, **options))
    assert [each["text"] for each in module.predict(text=texts, max_new_tokens=5)] == answers
