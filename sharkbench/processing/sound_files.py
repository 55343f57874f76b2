"""Decodes a sound file whole. Left to itself, libsndfile stops early in some, and does not say so."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from sharkbench.errors import RequestError

MAX_SECONDS = 4 * 3600
BLOCK_FRAMES = 1 << 18
# A file that was written to a pipe has a placeholder of about this size or more for its length.
PLACEHOLDER = 0x7F00_0000
# Headers are often a little out.
LEAST_SHARE = 0.98
# Without a header that counts them, an MP3's frames are guessed from its size and its first bit rate, and no more are
# read. Bit rates differ by less than this factor, so a size that is overstated by it gives enough.
MP3_OVERSTATEMENT = 64
MP3_FRAME = 1152
# So much may follow the sound without being any, such as lyrics or padding.
MP3_TRAILER_BYTES = 8192
OGG_FIRST_PAGE = b"OggS\0\2" + bytes(8)


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which garbles the next frames of an MP3."""
        return False


class _Part(io.RawIOBase):
    """A file from `start` on. It claims to have `size` bytes, and zeros stand at the claimed end."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._place = file, start, size, 0

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = max((0, self._place, self._size)[whence] + offset, 0)
        return self._place

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._file.seek(self._start + self._place)
        wanted = max(min(len(buffer), self._size - self._place), 0)
        content = self._file.read(wanted) or bytes(wanted if self._place + wanted == self._size else 0)
        buffer[: len(content)] = content
        self._place += len(content)
        return len(content)


def read_sound_file(path: Path, rate: int) -> np.ndarray:
    """As one channel, at `rate`."""
    pieces, length = [np.zeros(0, np.float32)], 0
    with path.open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        size = file.seek(0, io.SEEK_END)
        try:
            for piece in _pieces(file, size, rate):
                pieces.append(piece)
                if (length := length + len(piece)) > MAX_SECONDS * rate:
                    raise RequestError(f"{path} is longer than {MAX_SECONDS // 3600} hours. Cut it into parts.")
        except (soundfile.LibsndfileError, EOFError) as error:
            if length:
                raise RequestError(
                    f"{path} is damaged or cut short: only {length / rate:.1f} s of it can be read. "
                    "Copy it again, or convert it with ffmpeg to keep that much."
                ) from error
            raise RequestError(
                f"{path} cannot be read as sound (it is {'damaged, or in another format' if size else 'empty'}). "
                "Use WAV, FLAC, MP3, Ogg or AIFF; ffmpeg converts other formats."
            ) from error
    return np.concatenate(pieces)


def _pieces(file: BinaryIO, size: int, rate: int) -> Iterator[np.ndarray]:
    """MP3 and Ogg files may be several that were joined."""
    with _Decoder(_Part(file, 0, size)) as decoder:
        if decoder.format not in ("MP3", "OGG"):
            yield from _resampled(_whole(decoder), decoder.samplerate, rate)
            return
    if decoder.format == "MP3":
        yield from _mp3_pieces(file, size, rate)
        return
    file.seek(0)
    for content in file.read().split(OGG_FIRST_PAGE)[1:]:
        with _Decoder(io.BytesIO(OGG_FIRST_PAGE + content)) as decoder:
            yield from _resampled(_whole(decoder), decoder.samplerate, rate)


def _mp3_pieces(file: BinaryIO, size: int, rate: int) -> Iterator[np.ndarray]:
    start, has_sound = 0, False
    while True:
        start, head = _after_tags(file, start)
        if size - start < (MP3_FRAME if re.match(b"\xff[\xe0-\xff]", head) else MP3_TRAILER_BYTES) and has_sound:
            return
        is_counted = b"Xing" in head or b"Info" in head
        part = _Part(file, start, (size - start) * (1 if is_counted else MP3_OVERSTATEMENT))
        with _Decoder(part) as decoder:
            blocks = _whole(decoder) if is_counted else _until_trailer(decoder, part, size - start)
            yield from _resampled(blocks, decoder.samplerate, rate)
        start, has_sound = start + max(part.tell(), 1), True


def _after_tags(file: BinaryIO, start: int) -> tuple[int, bytes]:
    """Where the next thing that is no ID3 or APE tag starts, and its first bytes."""
    while True:
        file.seek(start)
        head = file.read(48)
        if head.startswith(b"ID3"):
            start += 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        elif head.startswith(b"APETAGEX"):
            start += 32 + int.from_bytes(head[12:16], "little")
        elif head.startswith(b"TAG"):
            start += 128
        else:
            return start, head


def _blocks(decoder: _Decoder, frames: int) -> Iterator[np.ndarray]:
    while len(block := decoder.read(frames, "float32", always_2d=True)):
        yield block.mean(axis=1)


def _whole(decoder: _Decoder) -> Iterator[np.ndarray]:
    frames = 0
    for block in _blocks(decoder, BLOCK_FRAMES):
        frames += len(block)
        yield block
    if frames / LEAST_SHARE < decoder.frames < PLACEHOLDER or _ends_early(decoder.extra_info):
        raise EOFError


def _until_trailer(decoder: _Decoder, part: _Part, size: int) -> Iterator[np.ndarray]:
    """A recorded stream ends in the middle of a frame. The block that meets a fault is lost, so each is one frame."""
    try:
        yield from _blocks(decoder, MP3_FRAME)
    except soundfile.LibsndfileError:
        if size - part.tell() > MP3_TRAILER_BYTES:
            raise
        part.seek(size)


def _resampled(blocks: Iterator[np.ndarray], own_rate: int, rate: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(own_rate, rate, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _ends_early(log: str) -> bool:
    """For WAV, AIFF and Ogg, libsndfile corrects the length, and only its log tells."""
    if sizes := re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", log):
        declared, found = map(int, sizes.groups())
        return found / LEAST_SHARE < declared < PLACEHOLDER
    return "lacks an end-of-stream bit" in log and "Junk after the last page" in log
