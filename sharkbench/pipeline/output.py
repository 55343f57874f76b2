"""Copies an engine's files out of the cache, without touching any of the user's."""

import shutil
from pathlib import Path

from sharkbench.compiler.instructions import README_FILE
from sharkbench.core.errors import RequestError
from sharkbench.core.files import files_under, inside, is_writable
from sharkbench.core.manifest import MANIFEST_FILE, Manifest
from sharkbench.core.reproducer import DOCUMENT_FILE, Reproducer, is_reproducer
from sharkbench.engines import ort

STAGING = ".sharkbench-partial"


def require_writable(folder: Path, for_reproducer: bool = False) -> None:
    """Refuses, before anything is built, a place that holds other things or cannot be written."""
    if not is_writable(folder, as_folder=True):
        raise RequestError(f"Cannot write to {folder}: it is not a writable folder, or in one. Choose another with -o.")
    is_replaced = _earlier_output(folder) and is_reproducer(folder) == for_reproducer
    if folder.exists() and not is_replaced and any(child.name != STAGING for child in folder.iterdir()):
        held = "a reproducer" if is_reproducer(folder) else "files that sharkbench did not write"
        raise RequestError(f"{folder} holds {held}. Choose an empty or a new folder with -o.")


def write_output(source: Path, folder: Path) -> None:
    """An earlier output is replaced only once the new one is whole, and files added to it stay."""
    staging, names = folder / STAGING, list(files_under(source))
    earlier = _earlier_output(folder)
    if clashes := [name for name in names if (folder / name).exists() and name not in earlier]:
        raise RequestError(f"{folder / clashes[0]} would be overwritten. Move it, or choose another folder with -o.")
    try:
        shutil.copytree(source, staging, copy_function=shutil.copyfile, dirs_exist_ok=True)
        for name in set(earlier) - set(names):
            inside(folder, name).unlink(missing_ok=True)
        # With the document first, an interrupted move leaves a folder that is refused to run and safe to rewrite.
        for name in sorted(names, key=lambda name: name not in (MANIFEST_FILE, ort.DOCUMENT_FILE, DOCUMENT_FILE)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
    except OSError as error:
        raise RequestError(
            f"Cannot write to {folder}: {error}. Make room, or choose another folder with -o."
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _earlier_output(folder: Path) -> list[str]:
    if (folder / ort.DOCUMENT_FILE).is_file() and any((folder / name).is_file() for name in ort.GRAPHS):
        return list(ort.FILES)
    try:
        if is_reproducer(folder):
            return Reproducer.open(folder).files
        return [*Manifest.open(folder).files, MANIFEST_FILE, README_FILE]
    except RequestError:
        return []
