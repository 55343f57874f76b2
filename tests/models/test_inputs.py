"""The generators' registry, and real inputs in place of generated ones."""

import numpy as np
import pytest
import soundfile
import transformers

from sharkbench import RequestError
from sharkbench.inputs.generators import Request, specs_for
from sharkbench.inputs.generators.plugins import plugins
from tests import tiny, tiny_media
from tests.support import build_artifact, load_model, open_model, verdict_on


def timed_inputs(load):
    entry = load.entries["forward"]
    return entry.samples()[0][0]


@pytest.mark.parametrize(
    ("class_name", "task", "inputs"),
    [
        ("ASTForAudioClassification", "audio-classification", ["input_values: float32[1, 60, 26]"]),
        ("SwinForMaskedImageModeling", "masked-image-modeling", ["bool_masked_pos: bool[1, 64]"]),
        ("BeitForMaskedImageModeling", "masked-image-modeling", ["bool_masked_pos: bool[1, 9]"]),
        ("DetrForObjectDetection", "object-detection", ["pixel_mask: int64[1, 40, 53]"]),
        ("SegformerForSemanticSegmentation", "image-segmentation", ["pixel_values: float32[1, 3, 32, 32]"]),
    ],
)
def test_shapes_come_from_the_config(tmp_path, class_name, task, inputs):
    source, case = open_model(tiny_media.save(class_name, tmp_path / "model"), tmp_path)
    assert case.task == task
    assert [str(source.load(case).signature.entry_points["forward"].inputs[-1])] == inputs


@pytest.mark.slow
def test_narrow_input_types_compile_right(tmp_path):
    folder = tiny_media.save("Wav2Vec2ForCTC", tmp_path / "model")
    load = load_model(folder, tmp_path, seq_len=4000, int_type="int32", float_type="float16")
    assert [array.dtype for array in timed_inputs(load).values()] == [np.float16, np.int32]
    assert verdict_on(build_artifact(load, tmp_path)).fault is None


def test_an_unknown_input_is_named():
    with pytest.raises(RequestError, match=r"make task_inputs .*--inputs FILE.npz.*sharkbench.generators"):
        specs_for(["input_ids", "task_inputs"], Request(tiny.CONFIGS["Bert"](), 1, 4))


def test_a_plugin_adds_an_input(tmp_path, monkeypatch, request):
    (tmp_path / "places.py").write_text(
        "def draw(config, sizes, rng):\n"
        "    return rng.integers(0, config.max_position_embeddings, (sizes['batch_size'], sizes['seq_len']))\n"
    )
    (tmp_path / "places-1.dist-info").mkdir()
    (tmp_path / "places-1.dist-info/METADATA").write_text("Name: places\nVersion: 1\n")
    (tmp_path / "places-1.dist-info/entry_points.txt").write_text(
        "[sharkbench.generators]\nposition_ids = places:draw\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plugins.cache_clear()
    request.addfinalizer(plugins.cache_clear)
    load = load_model(tiny.save("BertModel", tmp_path / "model"), tmp_path, batch_size=2, seq_len=5, int_type="int32")
    assert str(load.signature.entry_points["forward"].inputs[-1]) == "position_ids: int32[2, 5]"


def test_real_texts_are_timed_and_set_the_shapes(tmp_path):
    folder, texts = tiny.save_tokenizer(tiny.save("BertModel", tmp_path / "model"), None), ("one", "and two", "3")
    expected = transformers.AutoTokenizer.from_pretrained(folder)(list(texts), padding=True)
    assert timed_inputs(load_model(folder, tmp_path, text=texts))["input_ids"].tolist() == expected["input_ids"]
    notes = " ".join(load_model(folder, tmp_path, text=("a" * 41, "b" * 50, "c"), batch_size=2).notes)
    assert "cut to 40 of its 41 tokens" in notes
    assert "2 are changed to fit" in notes
    assert "first 2 rows are timed, and all 3 checked" in notes


def test_a_real_clip_sets_the_window(tmp_path):
    soundfile.write(tmp_path / "clip.flac", np.random.default_rng(0).normal(0, 0.1, (4000, 2)), 8000)
    folder = tiny_media.save("Wav2Vec2ForCTC", tmp_path / "model")
    assert timed_inputs(load_model(folder, tmp_path, audio=(str(tmp_path / "clip.flac"),)))["attention_mask"].shape == (
        1,
        8000,
    )


def test_a_real_prompt_is_timed(tmp_path, chat_folder):
    prompt, _ = load_model(chat_folder, tmp_path, text=("hi",), new_tokens=2).samples[0]
    assert transformers.AutoTokenizer.from_pretrained(chat_folder).decode(prompt["input_ids"][0]) == "<s>[hi]>"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"height": 32}, "--height cannot apply"),
        ({"image": (__file__,)}, "takes text, and nothing else"),
        ({"task": "unet"}, "needs a Diffusers pipeline"),
    ],
)
def test_options_that_do_not_fit(tmp_path, bert_folder, options, message):
    with pytest.raises(RequestError, match=message):
        open_model(bert_folder, tmp_path, **options)
