"""Preparation and answers against each model's own library. PyTorch stands in for the Artifact, but for the last."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.postprocessing.base import PostprocessOptions
from sharkbench.processing.prediction import Predictor
from sharkbench.workloads.boundary import to_arrays
from tests import tiny, tiny_media
from tests.processing.test_audio import RATE, tones
from tests.support import open_model, run_cli

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 9, 3), np.uint8)).resize((90, 60))
TEXTS = ["a dog", "rain on a tin roof", "x"]


def predictor(model, scratch, **options):
    source, case = open_model(model, scratch, **options)
    load, folder = source.load(case), scratch / "processor"
    for name, path in source.processor_files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(path.read_bytes())
    own = Predictor(load.signature.entry_points, Context(folder, case.task, load.processing))

    def predict(kind, *values, **options):
        def call(name, inputs):
            return to_arrays(load.entries[name].run(inputs))

        items = [each if isinstance(each, Item) else Item(kind, each) for each in values]
        return own.answer(call, items, PostprocessOptions(**options))

    return predict


def both(class_name, tmp_path, **options):
    folder = tiny_media.save(class_name, tmp_path / "model")
    model = getattr(transformers, class_name).from_pretrained(folder).requires_grad_(False)
    return predictor(folder, tmp_path, **options), model, tiny_media.MODELS[class_name][1]()


def scores(answer):
    return [each["score"] for each in sorted(answer["labels"], key=lambda each: each["label"])]


def expected_scores(logits):
    return pytest.approx(logits.softmax(-1)[0, [2, 0, 1]].tolist(), abs=5e-3)


def noisy(rate, seconds):
    return (tones(rate, seconds) + np.random.default_rng(0).normal(0, 0.02, int(rate * seconds))).astype(np.float32)


def test_image_labels(tmp_path):
    predict, model, processor = both("ViTForImageClassification", tmp_path, batch_size=2)
    photos = [PHOTO, PHOTO.rotate(90), PHOTO.rotate(180)]
    for photo, answer in zip(photos, predict("image", *photos), strict=True):
        assert scores(answer) == expected_scores(model(**processor(photo, return_tensors="pt")).logits)
    with pytest.raises(sharkbench.RequestError, match="Give it --image"):
        predict("text", "a")


@pytest.mark.parametrize("class_name", ["ASTForAudioClassification", "Wav2Vec2ForSequenceClassification"])
def test_sound_labels_hear_the_whole_clip(tmp_path, class_name):
    predict, model, extractor = both(class_name, tmp_path, seq_len=9000)
    short, long = noisy(RATE, 0.4), noisy(RATE, 2)
    first, *others = predict("audio", short, long, np.concatenate([long[:-3000], long[:3000] * 9]))
    assert scores(first) == expected_scores(model(**extractor(short, sampling_rate=RATE, return_tensors="pt")).logits)
    assert scores(others[0]) != scores(others[1])


@pytest.mark.parametrize(
    ("options", "seconds"), [({"full_size": True}, [0.3, 0.7, 0.3, 12]), ({"seq_len": RATE}, [0.3, 1])]
)
def test_transcripts_are_the_librarys(tmp_path, caplog, options, seconds):
    predict, model, extractor = both("Wav2Vec2ForCTC", tmp_path, **options)
    clips, tokenizer = (
        [noisy(RATE, each) for each in seconds],
        transformers.AutoTokenizer.from_pretrained(tmp_path / "model"),
    )
    for samples, answer in zip(clips, predict("audio", *clips), strict=True):
        logits = model(**extractor(samples, sampling_rate=RATE, return_tensors="pt")).logits
        assert answer["text"] == " ".join(tokenizer.decode(logits[0].argmax(-1)).split()) != ""
    assert ("is padded to 16000 samples" in caplog.text) == ("seq_len" in options)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_boxes(tmp_path, is_fitted):
    PHOTO.save(tmp_path / "photo.png")
    options = {"image": (str(tmp_path / "photo.png"),)} if is_fitted else {"full_size": True}
    predict, model, processor = both("DetrForObjectDetection", tmp_path, **options)
    photos = [PHOTO] if is_fitted else [PHOTO, PHOTO.rotate(90, expand=True), PHOTO.rotate(180)]
    for photo, answer in zip(photos, predict("image", *photos, threshold=0.01), strict=True):
        outputs, objects = model(**processor(photo, return_tensors="pt")), answer["objects"]
        (found,) = processor.post_process_object_detection(outputs, 0.01, [photo.size[::-1]])
        order = found["scores"].argsort(descending=True)
        assert [each["label"] for each in objects] == [
            model.config.id2label[n] for n in found["labels"][order].tolist()
        ]
        np.testing.assert_allclose([each["score"] for each in objects], found["scores"][order], atol=1e-4)
        np.testing.assert_allclose([list(each["box"].values()) for each in objects], found["boxes"][order], atol=0.1)


def test_segments(tmp_path):
    predict, model, processor = both("SegformerForSemanticSegmentation", tmp_path)
    (mask,) = processor.post_process_semantic_segmentation(model(**processor(PHOTO, return_tensors="pt")), [(60, 90)])
    assert len(mask.unique()) > 1
    assert (predict("image", PHOTO)[0]["mask"] == mask.numpy()).mean() > 0.99


def test_image_and_text_towers(tmp_path):
    predict, model, processor = both("CLIPModel", tmp_path, batch_size=2)
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")(TEXTS, padding=True, return_tensors="pt")
    expected = model(**tokens, **processor(PHOTO, return_tensors="pt"))
    np.testing.assert_allclose([each["embedding"] for each in predict("text", *TEXTS)], expected.text_embeds, atol=1e-5)
    np.testing.assert_allclose(predict("image", PHOTO)[0]["embedding"], expected.image_embeds[0], atol=5e-3)


@pytest.mark.parametrize("mode", ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"])
def test_sentences_are_pooled_as_declared(tmp_path, mode):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(str(tiny.save_tokenizer(tiny.save("BertModel", tmp_path / "bert"), None)))
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling

    later = [Dense(24, 8), Normalize()] if mode in ("cls", "max") else []
    library = SentenceTransformer(modules=[library[0], Pooling(24, mode), *later])
    library.prompts, library.default_prompt_name = {"query": "ask: "}, "query" if mode == "mean" else None
    library.save(str(tmp_path / "model"), create_model_card=False)
    for task in ["sentence-similarity", *[None] * (not later)]:
        found = predictor(tmp_path / "model", tmp_path, task=task, batch_size=2)("text", *TEXTS)
        np.testing.assert_allclose([each["embedding"] for each in found], library.encode(TEXTS), atol=1e-5)


def test_embedding_types_and_a_text_that_is_cut(tmp_path, caplog):
    predict = predictor(tiny.save_tokenizer(tiny.save("BertModel", tmp_path / "model"), None), tmp_path)
    forms = {form: predict("text", "a" * 43, embedding_type=form)[0] for form in ("float32", "int8", "uint8", "bits")}
    assert (forms["bits"]["token_count"], forms["bits"]["cut_tokens"]) == (40, 3)
    assert "text 1 is cut to 40 of its 43 tokens" in caplog.text
    plain, signed, unsigned, bits = (each["embedding"] for each in forms.values())
    assert (signed.dtype, unsigned.dtype, bits.shape) == (np.int8, np.uint8, (3,))
    np.testing.assert_allclose(signed / 127, plain / abs(plain).max(), atol=0.004)
    assert np.array_equal(unsigned, signed.astype(int) + 128)
    assert np.array_equal(np.unpackbits(bits), plain > 0)


def test_entities_are_found_to_the_end_of_a_long_text(tmp_path):
    folder = tiny.save_tokenizer(tiny.save("BertForTokenClassification", tmp_path / "model"), None)
    text = "ab cd " * 20 + "end"
    with pytest.raises(sharkbench.RequestError, match=f"fixed at 16 or less. Compile with --seq-len {tiny.POSITIONS}"):
        predictor(folder, tmp_path, seq_len=16)("text", text)
    (answer,) = predictor(folder, tmp_path)("text", text)
    entities = answer["entities"]
    assert (answer["token_count"], answer["cut_tokens"]) == (len(text), 0)
    assert "".join(each["text"] for each in entities).replace(" ", "") == text.replace(" ", "")
    assert all(text[each["start"] : each["end"]] == each["text"] for each in entities)


def test_a_tower_that_sees_its_padding_gets_all_of_it(tmp_path):
    folder = tmp_path / "model"
    config = transformers.SiglipConfig(text_config=tiny_media.TOWER, vision_config=tiny_media.VISION)
    (model := transformers.SiglipModel(config).eval().requires_grad_(False)).save_pretrained(folder)
    declared = tiny.save_tokenizer(folder, None) / "tokenizer_config.json"
    declared.write_text(json.dumps(json.loads(declared.read_text()) | {"model_input_names": ["input_ids"]}))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer("a dog", padding="max_length", max_length=tiny.POSITIONS, return_tensors="pt")
    expected = torch.nn.functional.normalize(model.get_text_features(tokens.input_ids).pooler_output)[0]
    for options in ({}, {"dynamic": True}, {"text": ("a dog",)}):
        (answer,) = predictor(folder, tmp_path, **options)("text", "a dog")
        np.testing.assert_allclose(answer["embedding"], expected, atol=1e-5)
        assert answer["token_count"] == 5
    with pytest.raises(sharkbench.RequestError, match=f"--seq-len {tiny.POSITIONS}"):
        predictor(folder, tmp_path, seq_len=8)("text", "a dog")


def test_a_head_that_reads_the_last_position_is_padded_on_the_left(tmp_path):
    config = transformers.XLNetConfig(vocab_size=99, d_model=24, n_layer=1, n_head=2, initializer_range=0.5)
    (model := transformers.XLNetForSequenceClassification(config).eval()).save_pretrained(tmp_path / "model")
    folder = tiny.save_tokenizer(tmp_path / "model", None)
    expected = model(**transformers.AutoTokenizer.from_pretrained(folder)("a dog", return_tensors="pt")).logits
    found = predictor(folder, tmp_path, seq_len=16)("text", "a dog")
    np.testing.assert_allclose(found._arrays()["logits"], expected.detach(), atol=1e-4)


def test_a_new_head_has_labels_of_its_own(tmp_path):
    (answer,) = both("ViTForImageClassification", tmp_path, num_labels=4)[0]("image", PHOTO)
    assert sorted(each["label"] for each in answer["labels"]) == [f"LABEL_{number}" for number in range(4)]


def test_timm_and_torchvision_prepare_images_their_own_way(tmp_path, monkeypatch):
    import timm
    import torchvision

    model, weights = torchvision.models.squeezenet1_1().eval(), torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    other = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(other, str(tmp_path / "timm"), safe_serialization=True)
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(other))
    for name, own, prepare in (
        ("torchvision:squeezenet1_1", model, weights.transforms()),
        (tmp_path / "timm", other, steps),
    ):
        found = predictor(name, tmp_path)("image", PHOTO)
        np.testing.assert_allclose(found._arrays()["logits"], own(prepare(PHOTO)[None]).detach(), atol=1e-5)
        assert not found[0]["labels"][0]["label"].startswith("LABEL")
    assert len(predictor(tmp_path / "timm", tmp_path, num_labels=3)("image", PHOTO)[0]["labels"]) == 3


def test_a_segmenter_of_torchvision_sees_the_whole_photo(tmp_path, monkeypatch):
    from torchvision.models import segmentation

    weights = segmentation.LRASPP_MobileNet_V3_Large_Weights.DEFAULT
    model = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    pixels = weights.transforms()(PHOTO)[None]
    torch.optim.swa_utils.update_bn([pixels], model)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    found = predictor("torchvision:lraspp_mobilenet_v3_large", tmp_path, height=520, width=780)("image", PHOTO)
    logits = torch.nn.functional.interpolate(model.eval()(pixels)["out"], (60, 90), mode="bilinear", antialias=True)
    assert np.mean(found[0]["mask"] == logits[0].argmax(0).numpy()) > 0.99
    assert len(found[0]["segments"]) > 1 and found[0]["segments"][0]["label"] in weights.meta["categories"]


@pytest.mark.slow
def test_two_towers_from_files_to_answers_without_pytorch(tmp_path):
    folder, clip = tiny_media.save("ClapModel", tmp_path / "model"), noisy(48_000, 0.7)
    soundfile.write(tmp_path / "clip.wav", clip, 48_000, "FLOAT")
    (tmp_path / "texts.txt").write_text("\r\n".join(TEXTS[1:]), encoding="utf-16")
    given = ["--text", TEXTS[0], "--audio", tmp_path / "clip.wav", "--text-file", tmp_path / "texts.txt"]
    assert run_cli("compile", folder, *given, "--batch-size", 2, "-o", tmp_path / "out").returncode == 0
    assert Manifest.open(tmp_path / "out").case.seq_len == len(TEXTS[1])

    without_pytorch = "import sys; sys.modules['torch'] = None; from sharkbench.__main__ import main; main()"
    written = ["--json", tmp_path / "answers.json", "--output", tmp_path / "answers.npz"]
    printed = subprocess.check_output(
        [sys.executable, "-c", without_pytorch, "run", tmp_path / "out", *given, *written]
    )
    assert b"Cosine similarity" in printed
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    features = tiny_media.MODELS["ClapModel"][1]()(clip, sampling_rate=48_000, return_tensors="pt")
    expected = transformers.ClapModel.from_pretrained(folder).requires_grad_(False)(**tokens, **features)
    rows = torch.cat([expected.text_embeds[:1], expected.audio_embeds, expected.text_embeds[1:]])
    saved = np.load(tmp_path / "answers.npz")
    np.testing.assert_allclose(saved["embeddings"], rows, atol=1e-4)
    assert saved["token_counts"].tolist() == [5, 0, 18, 1]
    assert list(json.loads((tmp_path / "answers.json").read_text())["timing_ms"]) == ["prepare", "model", "postprocess"]
