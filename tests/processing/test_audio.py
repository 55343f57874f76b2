import av
import numpy as np
import pytest
import soundfile
import soxr
import transformers

import sharkbench
from sharkbench.processing import sound_files
from sharkbench.processing.audio import WhisperFeatureExtractor, read_audio
from tests import tiny
from tests.support import run_cli

RATE = 16_000


def tones(rate, seconds):
    time = np.arange(int(rate * seconds)) / rate
    return (np.sin(2 * np.pi * 440 * time) + np.sin(2 * np.pi * 1500 * time**2)) * np.sin(np.pi * time / seconds) / 3


@pytest.mark.parametrize("bins", [80, 128])
def test_features_are_whispers_own(tmp_path, bins):
    samples = tones(RATE, 2.3) + np.random.default_rng(0).normal(0, 0.01, int(RATE * 2.3))
    (found,) = WhisperFeatureExtractor(tmp_path, bins, 3000).windows(samples)
    expected = transformers.WhisperFeatureExtractor(feature_size=bins)(samples, sampling_rate=RATE).input_features[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a b.wav", 22_050, 1), ("é.WAV", 44_100, 2), ("a.flac", 48_000, 2), ("a.ogg", 16_000, 1), ("a.mp3", 44_100, 2)],
)
def test_ordinary_files(tmp_path, name, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tones(rate, 1)[:, None], channels), rate)
    np.testing.assert_allclose(
        WhisperFeatureExtractor(tmp_path, 80, 3000).read(tmp_path / name), tones(RATE, 1), atol=0.05
    )


def test_a_long_recording_is_cut_where_it_is_quiet_and_nothing_is_lost(tmp_path, monkeypatch):
    samples = np.ones(70 * RATE)
    samples[27 * RATE : round(27.1 * RATE)] = 0
    monkeypatch.setattr(WhisperFeatureExtractor, "features", lambda _, window: len(window) / RATE)
    assert list(WhisperFeatureExtractor(tmp_path, 80, 3000).windows(samples)) == pytest.approx([27.05, 29.95, 13])


def saved(path, seconds=8, **options):
    """It starts with noise, so that its first bit rate is far above the rest."""
    samples = tones(44_100, seconds)
    samples[:20_000] += np.random.default_rng(0).normal(0, 0.2, 20_000)
    soundfile.write(path, samples, 44_100, **options)
    return path.read_bytes()


def test_an_mp3_is_decoded_without_a_seam(tmp_path):
    saved(tmp_path / "a.mp3")
    with av.open(tmp_path / "a.mp3") as container:  # Transformers' pipelines decode with FFmpeg.
        expected = np.concatenate([frame.to_ndarray()[0] for frame in container.decode()])
    found = read_audio(tmp_path / "a.mp3", 44_100)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    # Another decoder rounds otherwise, by less than half a step of 16 bits.
    np.testing.assert_allclose(found, soundfile.read(tmp_path / "a.mp3")[0], atol=2**-16)


@pytest.mark.parametrize(
    ("name", "subtype", "channels"),
    [
        ("a.wav", "PCM_16", 2),
        ("a.wav", "PCM_U8", 1),
        ("a.wav", "DOUBLE", 9),
        ("a.flac", "PCM_24", 6),
        ("a.ogg", "VORBIS", 2),
    ],
)
def test_channels_are_averaged_and_resampled_as_librosa_does(tmp_path, name, subtype, channels):
    soundfile.write(tmp_path / name, tones(44_100, 2)[:, None] * np.linspace(1, 0.2, channels), 44_100, subtype)
    expected = soxr.resample(soundfile.read(tmp_path / name, dtype="float32", always_2d=True)[0].mean(1), 44_100, RATE)
    np.testing.assert_allclose(read_audio(tmp_path / name, RATE), expected, atol=1e-6)


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_joined_files_may_differ_in_rate_and_channels(tmp_path, suffix):
    for name, rate, channels in (("a", 44_100, 2), ("b", 22_050, 1)):
        soundfile.write(tmp_path / f"{name}.{suffix}", np.tile(tones(rate, 3)[:, None], channels), rate)
    (tmp_path / "both").write_bytes(b"".join((tmp_path / f"{name}.{suffix}").read_bytes() for name in "ab"))
    assert len(read_audio(tmp_path / "both", RATE)) / RATE == pytest.approx(6, abs=0.15)


def encode(path, codec, seconds, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=48_000, layout="mono", bit_rate=192_000)
        frame = av.AudioFrame.from_ndarray(tones(48_000, seconds)[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def test_a_phones_m4a(tmp_path):
    encode(tmp_path / "memo.m4a", "aac", 1, movflags="faststart")
    found = read_audio(tmp_path / "memo.m4a", RATE)
    assert 0 <= len(found) - RATE < 1024 / 3  # The encoder fills its last frame.
    np.testing.assert_allclose(found[:RATE], tones(RATE, 1), atol=0.05)
    content = (tmp_path / "memo.m4a").read_bytes()
    (tmp_path / "memo.m4a").write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(sharkbench.RequestError, match="cut short"):
        read_audio(tmp_path / "memo.m4a", RATE)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_webm_is_held_to_its_size_if_it_states_one(tmp_path, is_live):
    encode(path := tmp_path / "a.webm", "libopus", 2, live=str(int(is_live)))
    assert len(read_audio(path, RATE)) / RATE == pytest.approx(2, abs=0.03)
    if not is_live:
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
        with pytest.raises(sharkbench.RequestError, match="cut short"):
            read_audio(path, RATE)


def test_a_recording_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sound_files, "MAX_SECONDS", 7)
    saved(tmp_path / "a.wav")
    with pytest.raises(sharkbench.RequestError, match="Cut it into parts"):
        read_audio(tmp_path / "a.wav", RATE)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "a.wav")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.raises(sharkbench.RequestError, match="another format"):
        read_audio("list.wav", RATE)


def test_files_that_misstate_their_length_are_read_whole(tmp_path):
    mp3 = saved(tmp_path / "a.mp3", bitrate_mode="VARIABLE", compression_level=0.2)
    wav, flac, ogg = (saved(tmp_path / f"a.{suffix}") for suffix in ("wav", "flac", "ogg"))
    uncounted, before, after = mp3[mp3.index(b"\xff\xfb", 4) :], b"ID3\3\0\0\0\0\1\0" + bytes(128), b"TAG" + bytes(125)
    noise = np.random.default_rng(0).normal(0, 0.2, 8 * 44_100) * (np.arange(8 * 44_100) > 44_100)
    soundfile.write(tmp_path / "b.mp3", noise, 44_100, bitrate_mode="VARIABLE", compression_level=0.2)
    quiet_first = (tmp_path / "b.mp3").read_bytes()
    for content, seconds in (
        (before + uncounted + after, 8),
        (uncounted[:-50], 8),
        ((before + mp3 + after) * 2, 16),
        (mp3 + b"LYRICSBEGIN" + b"la " * 900, 8),
        (quiet_first[quiet_first.index(b"\xff\xfb", 4) :], 8),
        (ogg * 2, 16),
        (wav[:40] + b"\xff" * 4 + wav[44:], 8),
        (flac[:22] + bytes(4) + flac[26:], 8),
    ):
        (tmp_path / "sound").write_bytes(content)
        assert len(read_audio(tmp_path / "sound", RATE)) / RATE == pytest.approx(seconds, abs=0.1)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "w64", "au", "caf", "nist", "aiff", "flac", "mp3", "ogg"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, suffix):
    content = saved(tmp_path / (name := f"a.{suffix}"))
    assert len(read_audio(tmp_path / name, RATE)) / RATE == pytest.approx(8, abs=0.1)
    (tmp_path / name).write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(sharkbench.RequestError, match=f"{name} .*damaged"):
        read_audio(tmp_path / name, RATE)


def test_bad_files(tmp_path):
    (tmp_path / "text.wav").write_text("hello")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), RATE)
    for name, message in (("text.wav", "ffmpeg"), ("empty.wav", "no sound"), ("absent.wav", "Check the path")):
        with pytest.raises(sharkbench.RequestError, match=message):
            WhisperFeatureExtractor(tmp_path, 80, 3000).read(tmp_path / name)


@pytest.mark.slow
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
        search = {"max_new_tokens": 15, "num_beams": beams}
        (found,) = module.generate(**inputs, **search).tolist()
        assert [token for token in found if token != 2] == model.generate(**inputs, **search)[0].tolist()
    for language in (None, "en", "de"):
        (answer,) = module.predict(audio=tmp_path / "a.wav", language=language)
        expected = model.generate(**inputs, language=language, max_length=tiny.POSITIONS, num_beams=2)
        assert answer["tokens"] == expected[0].tolist()
    assert run_cli("run", artifact, "--audio", tmp_path / "a.wav", "--language", "de").stdout == answer["text"] + "\n"
    assert "Choose from: de, en" in run_cli("run", artifact, "--audio", tmp_path / "a.wav", "--language", "x").stderr
