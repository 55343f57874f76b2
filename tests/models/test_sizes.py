"""What `compile` takes with no shape given, and what does not fit a shape or the memory."""

import numpy as np
import pytest
import transformers

import sharkbench
from sharkbench import RequestError
from sharkbench.core.case import Case
from sharkbench.sources import open_source
from tests import tiny, tiny_media
from tests.processing.test_prediction import predictor
from tests.support import VULKAN, build_artifact, load_model, open_model, verdict_on
from tests.vulkan import apart

LIMIT = 200


@pytest.fixture(scope="module")
def long_bert(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("long"), tiny.TEXT | {"max_position_embeddings": LIMIT}
    transformers.BertForSequenceClassification(transformers.BertConfig(**config)).save_pretrained(folder)
    return tiny.save_tokenizer(folder, None)


@pytest.mark.slow
def test_compile_takes_what_the_model_takes(long_bert, tmp_path):
    artifact = sharkbench.compile(long_bert, output=tmp_path / "artifact")
    module, texts = sharkbench.load(artifact), ["a dog", "rain on a tin roof " * 10, "abc" * 90]
    library = transformers.pipeline("text-classification", str(long_bert), top_k=None)
    answers = module.predict(text=texts)
    assert [(each["token_count"], each["cut_tokens"]) for each in answers] == [(5, 0), (190, 0), (LIMIT, 70)]
    for ours, theirs in zip(answers, library(texts, truncation=True, max_length=LIMIT), strict=True):
        assert [each["score"] for each in ours["labels"]] == pytest.approx([each["score"] for each in theirs], abs=1e-5)
    ids = np.ones((1, 128), "int64")
    assert module(input_ids=ids, attention_mask=ids)["logits"].shape == (1, 2)
    # A mask with a value for each query and key is what made a dynamic length slower.
    assert "[?,1,?,?]" not in (artifact / "program.mlir").read_text()


@pytest.mark.slow
def test_any_length_on_vulkan(long_bert, tmp_path):
    artifact = build_artifact(load_model(long_bert, tmp_path, full_size=True), tmp_path, target=VULKAN)
    assert apart(verdict_on, artifact).fault is None


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, "batch 1, length 128"),
        ({"full_size": True}, f"batch 1 of 1:65536, length 128 of 1:{LIMIT}"),
        ({"full_size": True, "batch_size": 4}, f"batch 4 of 4:4, length 128 of 1:{LIMIT}"),
        ({"full_size": True, "text": ("abc", "a")}, f"batch 2 of 1:65536, length 3 of 1:{LIMIT}"),
        ({"full_size": True, "seq_len": 16}, "batch 1, length 16"),
    ],
)
def test_only_sizes_that_were_not_given_are_dynamic(long_bert, tmp_path, options, label):
    assert open_model(long_bert, tmp_path, **options)[1].shape_label == label


@pytest.mark.parametrize("task", ["text-classification", "token-classification"])
def test_a_text_that_does_not_fit_a_given_length_is_refused(long_bert, tmp_path, task):
    options, refusal = {"task": task, "num_labels": 2, "seq_len": 16}, "has 17 tokens.*fixed at 16.*--seq-len 17"
    predict = predictor(long_bert, tmp_path, **options)
    assert predict("text", "a" * 16)[0]["token_count"] == 16
    with pytest.raises(RequestError, match=refusal):
        predict("text", "a" * 17)
    (tmp_path / "texts").write_text("a\r\n\r\n" + "a" * 17)
    with pytest.raises(RequestError, match=f"line 3 of .*{refusal}"):
        open_model(long_bert, tmp_path, **options, text_file=(str(tmp_path / "texts"),))


@pytest.mark.slow
def test_a_model_that_takes_no_dynamic_length_still_compiles_and_cuts_nothing(tmp_path):
    """Funnel pools its tokens, and fails on a text of one."""
    sizes = {"block_sizes": [1, 1], "d_model": 8, "n_head": 1, "d_head": 8, "d_inner": 8, "initializer_std": 0.5}
    config = transformers.FunnelConfig(vocab_size=tiny.VOCABULARY, **sizes)
    transformers.FunnelForSequenceClassification(config).save_pretrained(tmp_path / "model")
    with pytest.warns(Warning, match="128"):
        artifact = sharkbench.compile(tiny.save_tokenizer(tmp_path / "model", None), output=tmp_path / "artifact")
    module = sharkbench.load(artifact)
    assert module.predict(text="a" * 128)[0]["cut_tokens"] == 0
    with pytest.raises(RequestError, match="--seq-len 129"):
        module.predict(text="a" * 129)


def test_a_picture_beyond_the_memory_is_refused(tmp_path):
    case = Case("architecture:resnet", height=16384, width=16384)
    inspection = open_source(case, None, True, tmp_path).inspect(case)
    with pytest.raises(RequestError, match="a smaller --batch-size or --height or --width"):
        inspection.footprint.require_fit(inspection.case, 2e9)


def test_every_source_knows_what_its_inputs_need(long_bert, tmp_path):
    (tmp_path / "own.py").write_text("import torch\ndef build(): return torch.nn.Linear(9999, 1), torch.ones(2, 9999)")
    picture = {"height": 16384, "width": 16384}
    for model, options, flag in [
        (long_bert, {"batch_size": 65536}, "--batch-size or --seq-len"),
        (tiny_media.save("Wav2Vec2ForCTC", tmp_path / "ctc"), {"batch_size": 999, "seq_len": 10**6}, "--batch-size"),
        ("torchvision:resnet18", {"weights": "random", **picture}, "--height"),
        (tiny_media.save_pipeline(tmp_path / "pipeline"), {"task": "controlnet", **picture}, "--seq-len or --height"),
        (f"{tmp_path}/own.py:build", {"dynamic": True, "batch_size": 65536}, "--batch-size"),
    ]:
        case = Case(str(model), **options)
        inspection = open_source(case, None, True, tmp_path).inspect(case)
        with pytest.raises(RequestError, match=f"for its inputs.*a smaller {flag}"):
            inspection.footprint.require_fit(inspection.case, 2e9)


@pytest.mark.slow
def test_random_weights_suit_the_image_size_of_their_revision(tmp_path):
    load = load_model("torchvision:vit_b_16", tmp_path, weights="random", revision="IMAGENET1K_SWAG_E2E_V1")
    assert load.signature.entry_points["forward"].inputs[0].shape == (1, 3, 384, 384)
