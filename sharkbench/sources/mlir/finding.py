"""Tells an MLIR file or a reproducer by its path, and finds those in a folder."""

import os
from contextlib import suppress
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.files import MANIFEST_FILE
from sharkbench.reproducers.document import Reproducer, is_reproducer

SUFFIXES = (".mlir", ".mlirbc")
# A folder with one of these is a model, whatever else lies in it.
MODEL_MARKS = (MANIFEST_FILE, "config.json", "adapter_config.json", "model_index.json", "*.onnx", "onnx/*.onnx")
MAX_MEMBERS, MAX_FOLDERS = 20_000, 100_000


def is_mlir_file(path: Path) -> bool:
    """Also one that is missing, so that the error names it."""
    return path.suffix.lower() in SUFFIXES and not os.path.isdir(path)  # noqa: PTH112 (A name may be too long.)


def gives_program(model: str) -> bool:
    """A reproducer that was made without the compiler has no MLIR, and serves as the Artifact that it is."""
    path = Path(model).expanduser()
    if not (model and os.path.isdir(path) and is_reproducer(path)):  # noqa: PTH112
        return is_mlir_file(path)
    with suppress(RequestError):  # A damaged one is left for its Case to report.
        reproducer = Reproducer.open(path)
        return bool(reproducer.mlir) or not reproducer.has_artifact
    return True


def members_of(model: str) -> list[str]:
    """The MLIR files and reproducers below a folder. Any other MODEL has none."""
    top = Path(model).expanduser()
    if not (model and os.path.isdir(top)) or is_reproducer(top):  # noqa: PTH112
        return []
    if any(any(top.glob(mark)) for mark in MODEL_MARKS):
        return []
    found: list[Path] = []
    for count, (name, folders, files) in enumerate(os.walk(top)):
        folder = Path(name)
        if is_reproducer(folder):
            found.append(folder)
        if is_reproducer(folder) or MANIFEST_FILE in files:  # An Artifact's MLIR is not what the compiler gets.
            folders.clear()
            continue
        folders[:] = [each for each in folders if not each.startswith(".")]
        found += [folder / each for each in files if is_mlir_file(Path(each)) and not each.startswith(".")]
        if len(found) > MAX_MEMBERS or count > MAX_FOLDERS:
            raise RequestError(
                f"{model} holds more than {MAX_MEMBERS:,} MLIR files or {MAX_FOLDERS:,} folders. Give a part of it."
            )
    return list(map(str, sorted(found)))
