"""Decodes a sound file whole, with PyAV. FFmpeg decodes what there is of a truncated file, and does not say so."""

import io
from collections.abc import Iterator
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, BinaryIO, Literal

import av
import numpy as np
import soxr

from sharkbench.errors import RequestError

# FFmpeg's demuxers. Some others, such as those of playlists, would open further files and addresses.
FORMATS = "wav,w64,aiff,au,caf,nistsphere,flac,mp3,ogg,mov,matroska"
MAX_SECONDS = 4 * 3600
# A file that was written to a pipe has a placeholder of about this size or more for its length.
PLACEHOLDER = 0x7F00_0000
# Headers are often a little out.
LEAST_SHARE = 0.98
# So much of an MP3 may be no sound without being damage, such as lyrics or padding.
MP3_TRAILER_BYTES = 8192
# Where a header states a size, by its first bytes: WAV, RF64, Wave64 and AU.
SIZE_FIELDS: dict[bytes, tuple[int, int, Literal["little", "big"]]] = {
    b"RIFF": (4, 8, "little"), b"RF64": (20, 28, "little"), b"riff": (16, 24, "little"), b".snd": (8, 12, "big"),
}  # fmt: skip
MATROSKA_SEGMENT, HEADER_BYTES = bytes.fromhex("18538067"), 1 << 16
OGG_FIRST_PAGE, OGG_HEADER_BYTES = b"OggS\0\2" + bytes(8), 27

# A sampling rate, and samples of one channel.
Block = tuple[int, np.ndarray]


def read_sound_file(path: Path, rate: int) -> np.ndarray:
    """As one channel, at `rate`."""
    blocks, length = [np.zeros(0, np.float32)], 0
    with path.open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        size = file.seek(0, io.SEEK_END)
        try:
            for block in _resampled(chain.from_iterable(map(_decoded, _parts(file))), rate):
                blocks.append(block)
                if (length := length + len(block)) > MAX_SECONDS * rate:
                    raise RequestError(f"{path} is longer than {MAX_SECONDS // 3600} hours. Cut it into parts.")
        except (av.FFmpegError, EOFError, OSError) as error:
            if length:
                raise RequestError(
                    f"{path} is damaged or cut short: only {length / rate:.1f} s of it can be read. "
                    "Copy it again, or convert it with ffmpeg to keep that much."
                ) from error
            raise RequestError(
                f"{path} cannot be read as sound (it is {'damaged, or in another format' if size else 'empty'}). "
                "Use WAV, FLAC, MP3, M4A, Ogg, WebM or AIFF; ffmpeg converts other formats."
            ) from error
    return np.concatenate(blocks)


def _parts(file: BinaryIO) -> list[BinaryIO]:
    """FFmpeg reads Ogg files that were joined only if their rates and channels agree."""
    file.seek(0)
    if file.read(len(OGG_FIRST_PAGE)) != OGG_FIRST_PAGE:
        return [file]
    return [io.BytesIO(OGG_FIRST_PAGE + part) for part in file.read().split(OGG_FIRST_PAGE)]


def _decoded(file: BinaryIO) -> Iterator[Block]:
    """The first audio stream. Raises EOFError if some of it is missing."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    with av.open(file, "r", container_options={"format_whitelist": FORMATS}, metadata_errors="ignore") as container:
        if not container.streams.audio:
            raise EOFError
        stream, kind, seconds = container.streams.audio[0], container.format.name, 0.0
        skipped: list[int] = []
        blocks = _mono(_frames(container.demux(stream), skipped if kind == "mp3" else None))
        if kind == "ogg" and stream.name == "vorbis" and stream.duration:
            # FFmpeg misplaces the end of one that fits in a page.
            stream.codec_context.options = {"flags2": "+skip_manual"}
            blocks = _trimmed(blocks, stream.duration)
        for rate, samples in blocks:
            seconds += len(samples) / rate
            yield rate, samples
        declared = float((stream.duration or 0) * (stream.time_base or 0))
        # An MP3 that does not count its frames gets a duration from its size and its first bit rate.
        is_guess = kind == "mp3" and declared * (stream.bit_rate or 0) / 8 * LEAST_SHARE <= size
    is_short = seconds < declared * LEAST_SHARE and (not is_guess or sum(skipped) > MP3_TRAILER_BYTES)
    if is_short or _ends_early(file, kind, size):
        raise EOFError


def _ends_early(file: BinaryIO, kind: str, size: int) -> bool:
    """For these formats FFmpeg takes a stream's duration from what is there, or gives none."""
    file.seek(0)
    if kind == "ogg":
        page = b"".join(file.read().rpartition(b"OggS\0")[1:])
        segments = sum(page[OGG_HEADER_BYTES - 1 : OGG_HEADER_BYTES])
        return len(page) < OGG_HEADER_BYTES + segments + sum(page[OGG_HEADER_BYTES:][:segments])
    return size / LEAST_SHARE < _stated_size(file.read(HEADER_BYTES), kind) < PLACEHOLDER


def _stated_size(header: bytes, kind: str) -> int:
    """Of the whole file or of its sound, in bytes. It is 0 if the header does not say."""
    if kind.startswith("matroska") and (rest := header.partition(MATROSKA_SEGMENT)[2]):
        width = 9 - rest[0].bit_length()
        unknown = (1 << 7 * width) - 1  # As a browser's recorder writes it.
        return (int.from_bytes(rest[:width]) & unknown) % unknown
    if kind == "caf":
        return int.from_bytes(header.partition(b"data\0")[2][:7])
    start, end, order = SIZE_FIELDS.get(header[:4], (0, 0, "big"))
    return int.from_bytes(header[start:end], order)


def _frames(packets: Iterator[av.Packet], skipped: list[int] | None) -> Iterator[Any]:
    """With `skipped`, a packet that is no sound only adds its size to that, as the tags between MP3 frames do."""
    for packet in packets:
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if skipped is None:
                raise
            skipped.append(packet.size)


def _mono(frames: Iterator[av.AudioFrame]) -> Iterator[Block]:
    """Files that were joined may differ in their rates and channels."""
    for (rate, channels), part in groupby(frames, lambda frame: (frame.rate, frame.layout.nb_channels)):
        for frame in chain.from_iterable(map(av.AudioResampler("flt").resample, part)):
            yield rate, frame.to_ndarray().reshape(-1, channels).mean(axis=1)


def _trimmed(blocks: Iterator[Block], length: int) -> Iterator[Block]:
    """Drops the block that primes a Vorbis decoder, and the padding at the end."""
    for rate, samples in islice(blocks, 1, None):
        yield rate, samples[: max(length, 0)]
        length -= len(samples)


def _resampled(blocks: Iterator[Block], rate: int) -> Iterator[np.ndarray]:
    """With soxr, as librosa does."""
    for own_rate, part in groupby(blocks, lambda block: block[0]):
        resampler = soxr.ResampleStream(own_rate, rate, 1)
        yield from (resampler.resample_chunk(samples) for _, samples in part)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
