"""Finds the arrays that lie beside an MLIR file, and reads them. docs/mlir.md gives their names."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sharkbench.errors import RequestError
from sharkbench.inputs.npz import MAX_BYTES
from sharkbench.sources.mlir.finding import is_mlir_file

INPUT, OUTPUT, TOLERANCE = "input", "output", "tolerance"
RAW, ARCHIVE = ".bin", ".npz"
SUFFIXES = (".npy", ARCHIVE, RAW)
MAX_ARRAYS = 10_000
# Without a number, it stands for all inputs or outputs in their order.
_LABEL = re.compile(
    r"(?:(?P<prefix>.+)\.)?(?:(?P<input>input|arg)|output|result|expected(?:_output)?)(?:_?(?P<index>\d{1,6})|s)?",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Given:
    """One array. `prefix` names its function or its set, and `origin` is for messages. A `raw` one is only bytes."""

    prefix: str
    role: str
    index: int
    array: np.ndarray
    origin: str
    is_raw: bool = False


def files_beside(path: Path) -> dict[Path, str]:
    """Each file of data, with what its name says after the MLIR file's own."""
    siblings = sorted(each for each in path.parent.iterdir() if not each.name.startswith("."))
    stems = {path.stem, *(each.stem for each in siblings if is_mlir_file(each))}
    data = [each for each in siblings if each.suffix.lower() in SUFFIXES and each.is_file()]

    def owner(file: Path) -> str | None:
        return max((stem for stem in stems if _is_named_after(file.stem, stem)), key=len, default=None)

    own = {file: file.stem[len(path.stem) + 1 :] for file in data if owner(file) == path.stem}
    if not own and len(stems) == 1:  # As in IREE's test suites, which have a folder for each test.
        own = {file: file.stem for file in data if _LABEL.fullmatch(file.stem) or file.stem == TOLERANCE}
    # Many other things are called .bin.
    return {file: label for file, label in own.items() if file.suffix.lower() != RAW or _LABEL.fullmatch(label)}


def _is_named_after(name: str, stem: str) -> bool:
    """After a dot anything is meant for it, and after a hyphen or an underscore only a plain input or output."""
    rest = name.removeprefix(stem)
    label = _LABEL.fullmatch(rest[1:]) if rest[:1] in "-_" else None
    return name.startswith(stem) and (rest[:1] in "." or bool(label and not label["prefix"]))


def read_arrays(files: dict[Path, str]) -> list[Given]:
    found: list[Given] = []
    for path, label in files.items():
        try:
            for each in _read(path, label):
                found.append(each)
                if len(found) > MAX_ARRAYS:
                    raise RequestError(f"With {path.name} there are more than {MAX_ARRAYS:,} arrays. Use fewer sets.")
        except RequestError:
            raise
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            cause = "it holds Python objects, which are never unpickled" if "pickle" in str(error) else error
            raise RequestError(
                f"{path} cannot be read ({cause}). Save numeric arrays, with numpy.save or numpy.savez."
            ) from error
    return found


def _read(path: Path, label: str) -> Iterator[Given]:
    _require_small(path, path.stat().st_size)
    if path.suffix.lower() == RAW:
        yield _named(label, 0, np.fromfile(path, np.uint8), path.name, is_raw=True)
    elif path.suffix.lower() == ARCHIVE:
        with zipfile.ZipFile(path) as archive:
            _require_small(path, sum(member.file_size for member in archive.infolist()))
            members = [each for each in archive.namelist() if not each.startswith("__MACOSX/")]
            if not members:
                raise ValueError("it is empty")
            for place, member in enumerate(members):
                with archive.open(member) as file:
                    array, key = np.lib.format.read_array(file, allow_pickle=False), member.removesuffix(".npy")
                origin = f"{key} in {path.name}"
                if not (whole := _LABEL.fullmatch(label)):
                    yield _named(f"{label}.{key}".removeprefix("."), 0, array, origin)
                elif _LABEL.fullmatch(key) or key == TOLERANCE:
                    yield _named(f"{whole['prefix'] or ''}.{key}".removeprefix("."), place, array, origin)
                else:
                    yield _named(label, place, array, origin)
    else:
        with path.open("rb") as file:  # iree-run-module --output=+FILE appends arrays to one file.
            place = 0
            while not place or file.peek(1):
                yield _named(label, place, np.lib.format.read_array(file, allow_pickle=False), path.name)
                place += 1


def _named(label: str, place: int, array: np.ndarray, origin: str, is_raw: bool = False) -> Given:
    if label == TOLERANCE:
        return Given("", TOLERANCE, 0, array, origin)
    if not (match := _LABEL.fullmatch(label)):
        raise RequestError(
            f"{origin} is named as no input and no output. Call them input0, input1, output0 and so on: "
            "as keys of NAME.npz, or as in NAME.input0.npy."
        )
    index = int(match["index"]) if match["index"] else place
    return Given(match["prefix"] or "", INPUT if match["input"] else OUTPUT, index, array, origin, is_raw)


def _require_small(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise RequestError(f"{path} holds {size >> 20} MiB; the limit is {MAX_BYTES >> 20}. Use smaller arrays.")
