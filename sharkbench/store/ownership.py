"""Tells what sharkbench wrote from whatever else lies in the cache's folder. Nothing else is ever deleted.

A name proves nothing, since other tools name files by their hashes too. So each entry, record and blob gets a mark.
Release 0.1.0 left none: its entries and records are known by their documents, and its blobs by being named in those.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharkbench.files import hash_value
from sharkbench.files.documents import MAX_DOCUMENT_BYTES

BLOBS_FOLDER, ENTRIES_FOLDER, LOCKS_FOLDER, PARTIAL_FOLDER = "blobs", "entries", "locks", "partial"
RECORDS_FOLDER, SCRATCH_FOLDER, INDUCTOR_FOLDER = "records", "scratch", "inductor"
ENTRY_FILE, RUN_LOCK, PREFIX = "entry.json", "lock", "sharkbench-"
# What a mark says of its file. A record that was not built here was pulled.
WROTE, BUILT = "wrote", "built"
DIGEST, UUID = "[0-9a-f]{64}", "[0-9a-f]{32}"
# torch.compile makes at least one of these in a folder that it is given.
INDUCTOR_PARTS = ("aotautograd", "fxgraph", "locks")


def download_lock(digest: str) -> str:
    return f"blob-{digest}"


def named(folder: Path, pattern: str) -> list[Path]:
    """The children of a folder whose names match. We make no symbolic links, so those are left out."""
    try:
        with os.scandir(folder) as children:
            return sorted(Path(each) for each in children if re.fullmatch(pattern, each.name) and not each.is_symlink())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


class Ownership:
    def __init__(self, root: Path) -> None:
        self._root, self._marks = root, root / f"{PREFIX}marks"

    def mark(self, path: Path, verb: str = WROTE) -> None:
        """Records that a path is ours. Mark first, then write."""
        self._marks.mkdir(exist_ok=True)
        self._mark_of(path, verb).touch()

    def is_marked(self, path: Path, verb: str = WROTE) -> bool:
        return self._mark_of(path, verb).exists()

    def scratch_folders(self) -> list[Path]:
        def is_own(folder: Path) -> bool:
            lock = folder / RUN_LOCK
            return folder.name.startswith(PREFIX) or (os.path.isfile(lock) and not lock.stat().st_size)  # noqa: PTH113

        return list(filter(is_own, named(self._root / SCRATCH_FOLDER, f"({PREFIX})?{UUID}")))

    def entries(self) -> list[Path]:
        def is_own(place: Path) -> bool:
            if self.is_marked(place):
                return (place / ENTRY_FILE).exists()
            document = _document(place / ENTRY_FILE)
            return "hashes" in document and hash_value(document.get("key")) == place.name

        kinds = named(self._root / ENTRIES_FOLDER, ".*")
        return [place for kind in kinds for place in named(kind, DIGEST) if is_own(place)]

    def records(self) -> list[Path]:
        return [
            path
            for path in named(self._root / RECORDS_FOLDER, rf"{DIGEST}\.json")
            if self.is_marked(path) or _document(path).keys() >= {"format_version", "names", "case", "entries"}
        ]

    def blobs(self) -> list[Path]:
        inherited = {digest for path in (*self.entries(), *self.records()) for digest in self._unmarked_blobs_of(path)}
        found = named(self._root / BLOBS_FOLDER, DIGEST)
        return [path for path in found if path.is_file() and (path.name in inherited or self._wrote(path))]

    def downloads(self) -> list[Path]:
        return [path for path in named(self._root / PARTIAL_FOLDER, DIGEST) if self._wrote(path)]

    def inductor_folders(self) -> list[Path]:
        folders = named(self._root / INDUCTOR_FOLDER, DIGEST)
        return [folder for folder in folders if any((folder / part).is_dir() for part in INDUCTOR_PARTS)]

    def remove(self, path: Path) -> None:
        """Removes one of the above. It needs no free space, and files that someone added to an entry stay."""
        inherited = self._unmarked_blobs_of(path)
        if path.parents[1] == self._root / ENTRIES_FOLDER:
            _remove_entry(path)
        elif path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
        for verb in (WROTE, BUILT):
            self._mark_of(path, verb).unlink(missing_ok=True)
        with suppress(OSError):
            for blob in (self._root / BLOBS_FOLDER / digest for digest in inherited):
                if blob.exists():
                    self.mark(blob)

    def _mark_of(self, path: Path, verb: str) -> Path:
        return self._marks / f"{verb}-{path.parent.name}-{path.name}"

    def _wrote(self, path: Path) -> bool:
        return self.is_marked(path) or (self._root / LOCKS_FOLDER / download_lock(path.name)).exists()

    def _unmarked_blobs_of(self, path: Path) -> list[str]:
        """The blobs that an entry or a record of 0.1.0 names."""
        digests: Iterable[Any] = ()
        if self.is_marked(path):
            return []
        with suppress(LookupError, TypeError, AttributeError):
            if path.parent == self._root / RECORDS_FOLDER:
                entries = _document(path)["entries"]
                digests = [path.stem, *(file[0] for entry in entries for file in entry["files"].values())]
            else:
                digests = _document(path / ENTRY_FILE)["hashes"].values()
        return [digest for digest in map(str, digests) if re.fullmatch(DIGEST, digest)]


def files_of(place: Path) -> list[Path]:
    """The files that we wrote for an entry, its document last. If that is damaged, all its files count."""
    folder, names = place / "files", _document(place / ENTRY_FILE).get("hashes")
    if not (place / ENTRY_FILE).exists():
        return []
    found = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    if isinstance(names, dict):
        found = [path for path in found if path.relative_to(folder).as_posix() in names or path.suffix == ".pyc"]
    return [*found, place / ENTRY_FILE]


def _remove_entry(place: Path) -> None:
    for path in files_of(place):
        path.unlink(missing_ok=True)
    for folder, _, _ in os.walk(place, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


def _document(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= MAX_DOCUMENT_BYTES:
            content = json.loads(path.read_bytes())
            return content if isinstance(content, dict) else {}
    return {}
