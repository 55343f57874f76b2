"""`run` on real files against each model's own library: tools/test tank/test_answers.py

It downloads about 2 GB, and speaks with espeak-ng.
"""

import itertools
import json
import shutil
import subprocess

import matplotlib.cbook
import numpy as np
import pytest
import sklearn.datasets
import soundfile
import soxr
import torch
import transformers
from PIL import Image

import sharkbench
from tests.support import run_cli

TEXTS = ["A gorgeous, witty film.", "It never quite takes off, alas.", "Ada Lovelace wrote to Babbage from London."]
SPEECH = [
    "Hello world",
    "The weather is very nice today and we are going to the park",
    "She opened the door and walked slowly into the room where her father was waiting with a letter in his hand, "
    "and nobody said a word for a long time",
]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in ("china.jpg", "flower.jpg"):
        Image.fromarray(sklearn.datasets.load_sample_image(name)).save(folder / name, quality=95)
    return [str(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)), *map(str, folder.iterdir())]


def answers(tmp_path, model, flag, values, *more, **options):
    artifact = sharkbench.compile(model, output=tmp_path / "artifact", **options)
    given = [each for value in values for each in (flag, value)]
    done = run_cli("run", artifact, *given, *more, "--json", tmp_path / "answers.json")
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return json.loads((tmp_path / "answers.json").read_text())["answers"]


def assert_same_labels(ours, theirs, within=1e-4):
    assert [each["label"] for each in ours] == [each["label"] for each in theirs]
    assert [each["score"] for each in ours] == pytest.approx([each["score"] for each in theirs], abs=within)


@pytest.mark.parametrize("task", [None, "sentence-similarity"])
def test_sentence_embeddings(tmp_path, task):
    from sentence_transformers import SentenceTransformer

    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS, "far too long " * 200]
    ours = [each["embedding"] for each in answers(tmp_path, name, "--text", texts, task=task, dynamic=True)]
    np.testing.assert_allclose(ours, SentenceTransformer(name).encode(texts), atol=1e-5)


def test_sentiment(tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    library = transformers.pipeline("text-classification", name, top_k=None)
    for ours, theirs in zip(answers(tmp_path, name, "--text", TEXTS, batch_size=2), library(TEXTS), strict=True):
        assert_same_labels(ours["labels"], theirs)


def long_text(name):
    """About 400 tokens, whose end says the opposite of its start."""
    text = (
        "The opening is a gorgeous, witty delight. " * 13 + "Then it turns into a dull, clumsy and hateful mess. " * 22
    )
    assert 390 < len(transformers.AutoTokenizer.from_pretrained(name).encode(text)) < 430
    return text


def test_a_long_text_is_embedded_with_default_flags(tmp_path):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(name := "sentence-transformers/all-MiniLM-L6-v2")
    (ours,) = sharkbench.load(sharkbench.compile(name, output=tmp_path / "artifact")).predict(text=long_text(name))
    assert ours["token_count"] == library.max_seq_length
    np.testing.assert_allclose(ours["embedding"], library.encode(long_text(name)), atol=1e-5)


def test_a_long_text_is_classified_with_default_flags(tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    (ours,) = sharkbench.load(sharkbench.compile(name, output=tmp_path / "artifact")).predict(text=long_text(name))
    assert ours["cut_tokens"] == 0
    assert_same_labels(ours["labels"], *transformers.pipeline("text-classification", name, top_k=None)(long_text(name)))


def test_a_photo_is_embedded_with_default_flags(tmp_path, photos):
    """The library scales with torchvision by default, which rounds a few pixels the other way than Pillow does."""
    module = sharkbench.load(sharkbench.compile(name := "facebook/dinov2-small", output=tmp_path / "artifact"))
    (ours,) = module.predict(image=photos[0])
    for backend, within in (("pil", 1e-3), ("torchvision", 0.05)):
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend=backend)
        library = transformers.pipeline("image-feature-extraction", name, image_processor=processor, pool=True)
        np.testing.assert_allclose(ours["embedding"], library(photos[0])[0], atol=within)


def test_entities(tmp_path):
    library = transformers.pipeline("ner", "dslim/bert-base-NER", aggregation_strategy="first")
    (ours,) = answers(tmp_path, "dslim/bert-base-NER", "--text", TEXTS[-1:])
    found = [(each["label"], each["start"], each["end"]) for each in ours["entities"]]
    assert found == [(each["entity_group"], each["start"], each["end"]) for each in library(TEXTS[-1])] != []


@pytest.mark.parametrize(("name", "within"), [("google/vit-base-patch16-224", 5e-3), ("timm/resnet18.a1_in1k", 1e-4)])
def test_image_labels(tmp_path, photos, name, within):
    """For ViT the library scales with torchvision, which rounds a few pixels the other way than Pillow does."""
    library = transformers.pipeline("image-classification", name)
    for ours, theirs in zip(answers(tmp_path, name, "--image", photos), library(photos), strict=True):
        assert_same_labels(ours["labels"], theirs, within)


def test_objects_in_tall_and_wide_photos(tmp_path, photos):
    name = "facebook/detr-resnet-50"
    found = answers(tmp_path, name, "--image", photos, "--threshold", 0.9)
    assert found[0]["objects"]
    for ours, theirs in zip(found, transformers.pipeline("object-detection", name)(photos, threshold=0.9), strict=True):
        theirs.sort(key=lambda each: -each["score"])
        assert_same_labels(ours["objects"], theirs, 1e-3)
        for own, other in zip(ours["objects"], theirs, strict=True):
            assert own["box"] == pytest.approx(other["box"], abs=1.5)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_transcripts(tmp_path):
    name, files = "facebook/wav2vec2-base-960h", [tmp_path / f"{number}.wav" for number in range(len(SPEECH))]
    library, expected = transformers.pipeline("automatic-speech-recognition", name), []
    for file, words in zip(files, SPEECH, strict=True):
        subprocess.run(["espeak-ng", "-w", file, words], check=True)
        with torch.no_grad():
            expected.append(library(soxr.resample(*soundfile.read(file, dtype="float32"), 16_000))["text"])
    assert [each["text"] for each in answers(tmp_path, name, "--audio", files)] == expected
    module, speech = (
        sharkbench.load(tmp_path / "artifact"),
        soxr.resample(*soundfile.read(files[-1], dtype="float32"), 16_000),
    )
    telephone = soxr.resample(soxr.resample(speech, 16_000, 8000), 8000, 16_000)
    for sound, seconds in itertools.product((speech, telephone), (3, 25)):
        inputs = library.feature_extractor(
            np.resize(sound, seconds * 16_000), sampling_rate=16_000, return_tensors="pt"
        )
        with torch.no_grad():
            logits = library.model(**inputs).logits.numpy()
        found = module(input_values=inputs["input_values"].numpy())["logits"]
        print(seconds, "s: logits differ by", np.abs(found - logits).max(), "of", np.abs(logits).max())
        np.testing.assert_allclose(found, logits, atol=1e-3 * np.abs(logits).max())
