"""Reads the user's `--inputs FILE.npz`."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.case import Case, flag_for
from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError

MAX_BYTES = 4 << 30
HOW_TO_SAVE = "Save it with numpy.savez(FILE, NAME=array, ...), one numeric array for each input."


def given_inputs(case: Case) -> Arrays:
    """Empty without --inputs."""
    return read_inputs(case.inputs) if case.inputs else {}


def read_inputs(name: str) -> Arrays:
    path = Path(name).expanduser()
    if not path.is_file():
        raise RequestError(f"--inputs {name}: there is no such file.")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise RequestError(
                f"--inputs {name} unpacks to {size >> 20} MiB; the limit is {MAX_BYTES >> 20}. Use a smaller batch."
            )
        with np.load(path, allow_pickle=False) as content:
            arrays = {key: content[key] for key in content.files}
    except RequestError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise RequestError(f"--inputs {name} is not a readable .npz file ({error}). {HOW_TO_SAVE}") from error
    if not arrays:
        raise RequestError(f"--inputs {name} holds no arrays. {HOW_TO_SAVE}")
    for key, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf" or not array.size:
            raise RequestError(f"--inputs {name}: {key} is not an array with numbers in it. {HOW_TO_SAVE}")
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise RequestError(f"--inputs {name}: {key} holds NaN, which nothing can be checked on. Replace it.")
    return arrays


def require_known(arrays: Arrays, accepted: list[str]) -> None:
    if unknown := [name for name in arrays if name not in accepted]:
        raise RequestError(
            f"--inputs has {', '.join(unknown)}, which the model does not take. It takes {', '.join(accepted)}. "
            + HOW_TO_SAVE
        )


def main_input(given: Arrays, name: str, *axes: object) -> np.ndarray:
    """The array that sets the shapes. `axes` describe those after the batch."""
    if name not in given or given[name].ndim != 1 + len(axes):
        layout = ", ".join(map(str, ("batch", *axes)))
        found = ", ".join(f"{each}{list(array.shape)}" for each, array in given.items())
        raise RequestError(f"--inputs must hold {name} with the shape [{layout}]. It holds {found}.")
    return given[name]


def with_sizes(case: Case, sizes: dict[str, Any]) -> Case:
    for name, size in sizes.items():
        if getattr(case, name) not in (None, size):
            raise RequestError(f"--inputs sets the shapes, and has {size} for {flag_for(name)}. Drop {flag_for(name)}.")
    return replace(case, **sizes)
