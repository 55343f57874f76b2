"""Texts and images, as people save them."""

import re
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from sharkbench import RequestError
from sharkbench.processing import images, items

TEXTS = ["Grüße, café", "two  words", "日本語"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_of_texts(tmp_path, encoding, end):
    (tmp_path / "texts").write_bytes(end.join(["", TEXTS[0], " ", "", *TEXTS[1:], ""]).encode(encoding))
    assert list(items.read_texts(tmp_path / "texts").values()) == TEXTS


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "utf-8") for text in ("€", "Ã©", "+/v8 abc", "1+1-2 ~{ab~}", "\x1b[31mred\x1b[0m")),
        *(
            (text, "cp1252")
            for text in ("café", "It costs £5.", "Où est la crème brûlée?", "\u201cnaïve\u201d señor, 5 €")
        ),
        *((text, "utf-16-le") for text in ("a dog", "Привет мир")),
        *((text, "utf-16") for text in ("日本語", "%0 = $#@!^&*()<>{}" * 9)),
    ],
)
def test_a_short_text_is_read_as_it_was_saved(tmp_path, caplog, text, encoding):
    (tmp_path / "texts").write_bytes(text.encode(encoding))
    assert items.read_texts(tmp_path / "texts") == {1: text}
    assert ("read as Windows-1252" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no text"),
        (b"\r\n \n", "no text"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
        (b"a\0", "not text"),
        (b"hello\0world\n", "not text"),
        (b"ab\0cd\0", "not text"),
        (b"a" * 101, "larger than"),
    ],
)
def test_bad_files_of_texts(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(items, "MAX_TEXT_FILE_BYTES", 100)
    (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(RequestError, match=f"bad.txt .*{message}"):
        items.read_texts(tmp_path / "bad.txt")


def picture():
    """Grey, so that every mode holds it, and unlike any turn of itself."""
    return np.add.outer(np.arange(32) * 2, np.arange(48) * 4).astype(np.uint8)


@pytest.mark.parametrize("name", ["L.jpg", "RGB.JPEG", "CMYK.jpg", "P.png", "LA.png", "RGBA.png", "RGBA.webp"])
def test_an_image_is_read_upright_in_any_mode(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture())).convert(name.partition(".")[0]).save(tmp_path / name, exif=exif, quality=98)
    np.testing.assert_allclose(images.read_image(tmp_path / name), np.dstack([picture()] * 3).astype(int), atol=5)


def test_deep_grey_is_scaled_and_the_transparent_is_white(tmp_path):
    Image.fromarray(picture().astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert np.array_equal(np.asarray(images.read_image(tmp_path / "deep.png"))[..., 0], picture())
    Image.new("P", (2, 2)).save(tmp_path / "clear.png", transparency=0)
    assert np.asarray(images.read_image(tmp_path / "clear.png")).min() == 255


def test_grey_of_32_bits(tmp_path):
    for values in (picture().astype(np.int32), picture().astype(np.int32) * 257, picture() / np.float32(255)):
        Image.fromarray(values).save(tmp_path / "deep.tif")
        assert np.array_equal(np.asarray(images.read_image(tmp_path / "deep.tif"))[..., 0], picture())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_beside_a_mistyped_tag(tmp_path, orientation):
    turn, resolution = struct.pack("<HHII", 0x112, 3, 1, orientation), struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    for name, tags in (("right.png", [turn]), ("wrong.png", [turn, resolution])):
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + b"".join(tags) + bytes(4)
        Image.fromarray(picture()).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "right.png") as right:
        assert np.array_equal(images.read_image(tmp_path / "wrong.png"), ImageOps.exif_transpose(right).convert("RGB"))


def test_bad_images(tmp_path):
    Image.fromarray(picture()).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:-40])
    (tmp_path / "empty.png").touch()
    Image.new("1", (14_000, 13_000)).save(tmp_path / "huge.png")
    for name, message in {
        "cut.jpg": "truncated",
        "empty.png": "empty",
        "huge.png": "Scale it",
        "no.png": "path",
        "~$no.png": "path",
    }.items():
        with pytest.raises(RequestError, match=f"{re.escape(name)}.*{message}"):
            images.read_image(tmp_path / name)
