"""Reads an Artifact's files so that the bytes which are verified are the bytes which are used."""

import hashlib
import mmap
from pathlib import Path

from sharkbench.core.manifest import Contents
from sharkbench.errors import RequestError
from sharkbench.files import inside


def read_file(manifest: Contents, folder: Path, name: str, verify: bool) -> bytes:
    path = inside(folder, name)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error
    if verify and not has_hash(content, manifest.files[name]["sha256"]):
        raise changed(path)
    return content


def has_hash(content: bytes | mmap.mmap, sha256: str) -> bool:
    return hashlib.sha256(content).hexdigest() == sha256


def changed(path: Path) -> RequestError:
    return RequestError(
        f"{path} has changed since it was built. Copy the whole Artifact again, or compile the model again."
    )


def unreadable(path: Path, error: OSError) -> RequestError:
    return RequestError(f"{path} cannot be read ({error.strerror}). Copy the whole Artifact again.")
