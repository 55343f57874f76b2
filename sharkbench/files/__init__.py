"""Hashes of files, and their names within a folder."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from sharkbench.errors import RequestError

MANIFEST_FILE = "manifest.json"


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
