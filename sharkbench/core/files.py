"""Hashes, the versioned JSON documents that describe everything we store, and what an output may replace."""

import hashlib
import json
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sharkbench.core.errors import RequestError, summarise

T = TypeVar("T")
MAX_DOCUMENT_BYTES = 64 << 20
MANIFEST_FILE = "manifest.json"
# How each kind of output starts.
OPENINGS = {
    "json": rb'\{\s*"schema": ?\d',
    "csv": rb"case_id,model,engine,",
    "markdown": rb"### .*\n\n\| .* \|\n\| --- \| ---: |## .*\n\n\*\*.* Run \S+, on ",
    "html": rb"(?s)<!doctype html>.* sharkbench</title>",
    "junit": rb'<\?xml .*\n<testsuites name="sharkbench"',
}
EXPORT_MEMBER = r"runs/[^/]+\.json|blobs/[0-9a-f]{64}"
# Nothing else tells our arrays from the user's.
NPZ_COMMENT = b"sharkbench run"
OPENING_BYTES = 1 << 16


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_value(value: Any) -> str:
    """The hash of JSON-like data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def files_under(folder: Path) -> dict[str, Path]:
    """Every file below a folder, by its relative name."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def describe_file(path: Path) -> dict[str, Any]:
    return {"size": path.stat().st_size, "sha256": hash_file(path)}


def describe_files(folder: Path) -> dict[str, dict[str, Any]]:
    return {name: describe_file(path) for name, path in files_under(folder).items()}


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
    """Its folders are its own too, since a new file among a processor's would be read as one of them."""
    for folder in path.parents:
        with suppress(RequestError):
            names = read_document(folder / MANIFEST_FILE, sys.maxsize, lambda data: [*map(str, data["files"])])
            if path.relative_to(folder).parts[0] in (name.partition("/")[0] for name in names):
                return folder
    return None


def _is_output(path: Path, kind: str) -> bool:
    """An empty file, as `mktemp` makes, has nothing to lose."""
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


def link_or_copy(source: Path, target: Path, partial: Path) -> None:
    """Gives a file a second name, all at once. Without hard links it is copied."""
    try:
        partial.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, partial)
    partial.replace(target)


def inside(folder: Path, name: str) -> Path:
    """The path of a file that a document names. Documents travel, so they may not point elsewhere."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise RequestError(f"{folder} names a file outside itself, {name!r}. Get an undamaged copy.")
    return folder / name


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    path.write_text(json.dumps({"format_version": version, **content}, indent=1) + "\n", encoding="utf-8")


def read_document(path: Path, version: int, parse: Callable[[dict[str, Any]], T]) -> T:
    """Reads a document of at most `version`."""
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        content = json.loads(path.read_bytes())
        if content["format_version"] > version:
            raise RequestError(
                f"{path} has format version {content['format_version']}, and this sharkbench reads up to "
                f"{version}. Upgrade sharkbench."
            )
        return parse(content)
    except RequestError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RequestError(f"{path} cannot be read ({summarise(error)}). Copy or build it again.") from error
