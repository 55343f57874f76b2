"""Hashes of files, and the versioned JSON documents that describe everything we store."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sharkbench.errors import RequestError, summarise

T = TypeVar("T")
MAX_DOCUMENT_BYTES = 64 << 20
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
