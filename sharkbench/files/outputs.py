"""What an output file may overwrite: only an earlier one of its own kind."""

import os
import re
import sys
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.files import MANIFEST_FILE
from sharkbench.files.documents import read_document

# How each kind of output starts, in this release and in earlier ones.
OPENINGS = {
    "json": rb'\{\s*"schema": ?\d(?!,\s*"(?:answers|outputs)")',
    "answers": rb'\{\s*"schema": ?\d,\s*"(?:answers|outputs)"',
    "csv": rb"case_id,model,engine,",
    "markdown": rb"### .*\n\n\| .* \|\n\|(?: --- \| ---: |:-+\|-+:\|)|## .*\n\n\*\*.* Run \S+, on ",
    "html": rb"(?s)<!doctype html>.* sharkbench</title>",
    "junit": rb'<\?xml .*\n<testsuites name="sharkbench"',
}
EXPORT_MEMBER = r"runs/[^/]+\.json|blobs/[0-9a-f]{64}"
# Nothing else tells our arrays from the user's.
NPZ_COMMENT = b"sharkbench run"
OPENING_BYTES = 1 << 16


def is_writable(path: Path, as_folder: bool) -> bool:
    """Whether it is there, or can be made, as a folder or as a file."""
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    return nearest.is_dir() == (as_folder or nearest != path) and os.access(nearest, os.W_OK)


def require_replaceable(path: Path, kind: str, flag: str, inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuses to write an output over anything but an earlier one of its `kind`: npz, export or one in OPENINGS.

    `inputs` are the other files that the command reads or writes.
    """
    if not is_writable(path, as_folder=False):
        raise RequestError(f"{flag} {path} cannot be written. Give the name of a file in a writable folder.")
    if any(_is_same(path, Path(each).expanduser()) for each in inputs if each):
        what = "which this command also uses"
    elif folder := _artifact_holding(path.resolve()):
        what = f"which is part of the Artifact in {folder}"
    elif path.is_file() and not _is_output(path, kind):
        what = "which is not an earlier output of this kind"
    else:
        return
    raise RequestError(f"{flag} would overwrite {path}, {what}. Give it another file.")


def _is_same(path: Path, other: Path) -> bool:
    return path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))


def _artifact_holding(path: Path) -> Path | None:
    """The Artifact that a path is part of.

    Its folders are its own too, since a new file among a processor's would be read as one of them.
    """
    for folder in path.parents:
        with suppress(RequestError):
            names = read_document(folder / MANIFEST_FILE, sys.maxsize, lambda data: [*map(str, data["files"])])
            if path.relative_to(folder).parts[0] in (name.partition("/")[0] for name in names):
                return folder
    return None


def _is_output(path: Path, kind: str) -> bool:
    """Whether a file is an earlier output of this kind, or is empty, as `mktemp` makes it."""
    with path.open("rb") as file:
        opening = file.read(OPENING_BYTES)
    if not opening.strip():
        return True
    if kind in OPENINGS:
        return bool(re.match(OPENINGS[kind], opening))
    try:
        with zipfile.ZipFile(path) as archive:
            if kind == "npz":
                return archive.comment == NPZ_COMMENT
            return all(re.fullmatch(EXPORT_MEMBER, name) for name in archive.namelist())
    except zipfile.BadZipFile:
        return False
