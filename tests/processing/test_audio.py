import numpy as np
import pytest
import soundfile
import transformers

import sharkbench
from sharkbench.processing.audio import Ear
from tests import tiny
from tests.support import run_cli, transformers_tokens, until_end

RATE = 16_000


def tones(rate, seconds):
    time = np.arange(int(rate * seconds)) / rate
    return (np.sin(2 * np.pi * 440 * time) + np.sin(2 * np.pi * 1500 * time**2)) * np.sin(np.pi * time / seconds) / 3


@pytest.mark.parametrize("bins", [80, 128])
def test_features_are_whispers_own(tmp_path, bins):
    samples = tones(RATE, 2.3) + np.random.default_rng(0).normal(0, 0.01, int(RATE * 2.3))
    (found,) = Ear(tmp_path, bins, 3000).windows(samples)
    expected = transformers.WhisperFeatureExtractor(feature_size=bins)(samples, sampling_rate=RATE).input_features[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a b.wav", 22_050, 1), ("é.WAV", 44_100, 2), ("a.flac", 48_000, 2), ("a.ogg", 16_000, 1), ("a.mp3", 44_100, 2)],
)
def test_ordinary_files(tmp_path, name, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tones(rate, 1)[:, None], channels), rate)
    np.testing.assert_allclose(Ear(tmp_path, 80, 3000).read(tmp_path / name), tones(RATE, 1), atol=0.05)


def test_a_long_recording_is_cut_where_it_is_quiet_and_nothing_is_lost(tmp_path, monkeypatch):
    samples = np.ones(70 * RATE)
    samples[27 * RATE : round(27.1 * RATE)] = 0
    monkeypatch.setattr(Ear, "features", lambda _, window: len(window) / RATE)
    assert list(Ear(tmp_path, 80, 3000).windows(samples)) == pytest.approx([27.05, 29.95, 13])


def test_bad_files(tmp_path):
    (tmp_path / "text.wav").write_text("hello")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), RATE)
    for name, message in (("text.wav", "ffmpeg"), ("empty.wav", "no sound"), ("absent.wav", "Check the path")):
        with pytest.raises(sharkbench.RequestError, match=message):
            Ear(tmp_path, 80, 3000).read(tmp_path / name)


def test_whisper_from_a_file_to_its_transcript(tmp_path):
    model, extractor = (
        tiny.model("WhisperForConditionalGeneration"),
        transformers.WhisperFeatureExtractor(8, chunk_length=1),
    )
    model.generation_config = transformers.GenerationConfig(
        **tiny.TOKENS,
        decoder_start_token_id=1,
        is_multilingual=True,
        lang_to_id={"<|en|>": 90, "<|de|>": 91},
        task_to_id={"transcribe": 92},
        no_timestamps_token_id=98,
        suppress_tokens=list(range(60, 99)),
        begin_suppress_tokens=[2],
    )
    for part in (model, extractor):
        part.save_pretrained(tmp_path / "model")
    artifact = sharkbench.compile(tiny.save_tokenizer(tmp_path / "model"), tmp_path / "out", new_tokens=15, num_beams=2)
    soundfile.write(tmp_path / "a.wav", tones(RATE, 0.8), RATE, "FLOAT")
    module, inputs = sharkbench.load(artifact), extractor(tones(RATE, 0.8), sampling_rate=RATE, return_tensors="pt")
    for beams in (1, 2):
        assert until_end(module.generate(**inputs, max_new_tokens=15, num_beams=beams), model) == transformers_tokens(
            model, inputs, 15, beams
        )
    for language in (None, "en", "de"):
        (answer,) = module.predict(audio=tmp_path / "a.wav", language=language)
        expected = model.generate(
            **inputs, language=language, task="transcribe", max_new_tokens=tiny.POSITIONS - 4, num_beams=2
        )
        assert answer["tokens"] == expected[0].tolist()
    assert run_cli("run", artifact, "--audio", tmp_path / "a.wav", "--language", "de").stdout == answer["text"] + "\n"
    assert "Choose from: de, en" in run_cli("run", artifact, "--audio", tmp_path / "a.wav", "--language", "x").stderr
