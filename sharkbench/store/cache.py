"""The content-addressed cache. An entry is a folder of hard links to blobs, so equal files are stored once."""

import errno
import logging
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from sharkbench.errors import MachineError, RequestError
from sharkbench.files import files_under, hash_file, hash_value, link_or_copy
from sharkbench.files.documents import read_document, write_document
from sharkbench.store import ownership
from sharkbench.store.ownership import BLOBS_FOLDER, ENTRIES_FOLDER, ENTRY_FILE, LOCKS_FOLDER, PREFIX, RUN_LOCK

FORMAT_VERSION = 1
HOLDS_FILE = "holds"
READ_ONLY, FULL = (errno.EROFS, errno.EACCES, errno.EPERM), (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# These kinds are copies, which no rebuilding would change, and which other runs may be using.
TOOLCHAIN, RUNTIME, ORIGINAL = COPIES = "toolchain", "runtime", "original"
REPRODUCER = "reproducer"
log = logging.getLogger(__name__)


def cache_root() -> Path:
    chosen = os.environ.get("SHARKBENCH_CACHE") or platformdirs.user_cache_dir("sharkbench")
    return Path(chosen).expanduser().resolve()


@dataclass(frozen=True)
class Entry:
    """The files and facts of one build step. `seconds` is how long it took to build, whenever that was."""

    folder: Path
    hashes: dict[str, str]
    facts: dict[str, Any]
    seconds: float
    cached: bool

    @property
    def digest(self) -> str:
        return hash_value(self.hashes)

    @property
    def kind(self) -> str:
        return self.folder.parents[1].name

    @property
    def key_hash(self) -> str:
        return self.folder.parent.name

    def size(self, *names: str) -> int:
        return sum((self.folder / name).stat().st_size for name in names or self.hashes)


class Cache:
    """One run's handle on the cache. Open it with `with`, unless only to list or to prune it.

    With `rebuild`, each entry that is asked for is built anew, once. A read-only cache still gives what it has.
    """

    def __init__(self, root: Path, rebuild: bool = False) -> None:
        self.root, self.owned, self.locks = root, ownership.Ownership(root), root / LOCKS_FOLDER
        self.scratch = root / ownership.SCRATCH_FOLDER / f"{PREFIX}{uuid.uuid4().hex}"
        self._rebuild = rebuild
        self._built: set[Path] = set()
        self._denial: OSError | None = None
        self._scratch_lock = filelock.FileLock(self.scratch / RUN_LOCK, thread_local=False)

    def __enter__(self) -> "Cache":
        with self.writing():
            try:
                with self.lock("scratch"):
                    self._sweep_scratch()
                    self.scratch.mkdir(parents=True)
                    self._scratch_lock.acquire()
            except OSError as error:
                if error.errno not in READ_ONLY:
                    raise
                self._denial, self.scratch = error, Path(tempfile.mkdtemp(prefix=PREFIX))
                self.locks = self.scratch / LOCKS_FOLDER
                self.locks.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch_lock.release()
        shutil.rmtree(self.scratch, ignore_errors=True)

    @contextmanager
    def lock(self, name: str, waiting_for: str | None = None) -> Iterator[None]:
        self.locks.mkdir(parents=True, exist_ok=True)
        path = self.locks / name
        # Locking may empty a file, and one with anything in it is not ours.
        is_taken = path.is_symlink() or path.is_dir() or (path.exists() and path.stat().st_size)
        lock = filelock.FileLock(path.with_name(PREFIX + name) if is_taken else path)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if waiting_for:
                log.info("waiting for another sharkbench, which is %s", waiting_for)
            lock.acquire(poll_interval=0.05)
        try:
            yield
        finally:
            lock.release()

    def hold(self, names: Iterable[str]) -> None:
        """Pins these hashes, of keys or of blobs, against pruning until this run ends. Hold first, then look."""
        with self.writing(), self.lock("scratch"), (self.scratch / HOLDS_FILE).open("a") as file:
            file.writelines(f"{name}\n" for name in names)

    def hold_folder(self, folder: Path) -> None:
        """Pins the entry of an Artifact that is used in place."""
        if (place := folder.resolve().parent).is_relative_to(self.root / ENTRIES_FOLDER):
            self.hold([place.name])

    @contextmanager
    def holds(self) -> Iterator[set[str]]:
        """Gives what all live runs have pinned, and keeps them from pinning more meanwhile."""
        with self.lock("scratch"):
            self._sweep_scratch()
            held: set[str] = set()
            for folder in self.owned.scratch_folders():
                with suppress(FileNotFoundError):
                    held.update((folder / HOLDS_FILE).read_text().split())
            yield held

    def get(
        self,
        kind: str,
        key: dict[str, Any],
        build: Callable[[Path], dict[str, Any] | None],
        turn: Callable[[], AbstractContextManager[object]] = nullcontext,
        fetch: Callable[[Path, str], Entry | None] = lambda folder, key_hash: None,
    ) -> Entry:
        """The entry for `key`. If it is absent or damaged, `build` fills an empty folder and returns its facts.

        It runs inside `turn`, and waiting for that is not part of its time. `fetch` may fill the folder before it.
        """

        def fill(folder: Path) -> Entry:
            if not self._rebuild and (fetched := fetch(folder, hash_value(key))):
                return fetched
            with turn():
                started = time.perf_counter()
                facts = build(folder) or {}
                seconds = time.perf_counter() - started
            with self.writing():
                hashes = {name: self._share(path) for name, path in files_under(folder).items()}
            return Entry(folder, hashes, facts, seconds, cached=False)

        return self.get_or_fill(kind, key, fill)

    def get_or_fill(self, kind: str, key: dict[str, Any], fill: Callable[[Path], Entry]) -> Entry:
        place = self.root / ENTRIES_FOLDER / kind / hash_value(key)
        self.hold([place.name, kind])
        with self.lock(place.name, f"building the same {kind}"):
            if (not self._rebuild or place in self._built or kind in COPIES) and (entry := _intact(place)):
                mark_used(place / ENTRY_FILE)
                return entry
            with self.writing():
                if self._denial:
                    raise self._denial
                staging = Path(tempfile.mkdtemp(dir=self.scratch)) / "entry"
                (staging / "files").mkdir(parents=True)
            try:
                entry = fill(staging / "files")
                with self.writing():
                    content = {"key": key, "hashes": entry.hashes, "facts": entry.facts, "seconds": entry.seconds}
                    write_document(staging / ENTRY_FILE, FORMAT_VERSION, content)
                    place.parent.mkdir(parents=True, exist_ok=True)
                    if place.exists():
                        self.owned.remove(place)
                    if place.exists():  # Someone has added files to it.
                        place.rename(place.with_name(f"{place.name}-kept-{uuid.uuid4().hex[:8]}"))
                    self.owned.mark(place)
                    staging.rename(place)  # An entry appears whole, or not at all.
            finally:
                shutil.rmtree(staging.parent, ignore_errors=True)
            self._built.add(place)
            return replace(entry, folder=place / "files")

    def blob(self, digest: str) -> Path:
        return self.root / BLOBS_FOLDER / digest

    def has_blob(self, digest: str) -> bool:
        return has_hash(self.blob(digest), digest)

    def link(self, source: Path, target: Path) -> None:
        with self.writing():
            target.parent.mkdir(parents=True, exist_ok=True)
            if target == self.blob(target.name) and not target.exists():
                self.owned.mark(target)
            link_or_copy(source, target, self.scratch / uuid.uuid4().hex)

    def copy_in(self, files: Mapping[str, Path], folder: Path) -> None:
        """Copies files from outside the cache into an entry that is being built, each under its name."""
        with self.writing():
            for name, path in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / name)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turns an OSError into advice about the cache's disk."""
        try:
            yield
        except OSError as error:
            fix = "Make room there, as with sharkbench tank gc" if error.errno in FULL else "Make it writable"
            raise MachineError(
                f"Cannot write to the cache in {self.root}: {error.strerror or error}. "
                f"{fix}, or set SHARKBENCH_CACHE to another folder."
            ) from error

    def _share(self, path: Path) -> str:
        """Deduplicates a file by hard-linking it with the blob of its content, and returns its hash."""
        digest = hash_file(path)
        blob, link = self.blob(digest), self.scratch / uuid.uuid4().hex
        blob.parent.mkdir(exist_ok=True)
        if not blob.exists():
            self.owned.mark(blob)
        source, target = (blob, path) if self.has_blob(digest) else (path, blob)
        with suppress(OSError):  # A file system without hard links only loses the sharing.
            link.hardlink_to(source)
            link.replace(target)
        return digest

    def _sweep_scratch(self) -> None:
        """Removes what runs left behind when the machine went down."""
        for folder in set(self.owned.scratch_folders()) - {self.scratch}:
            lock = folder / RUN_LOCK
            with suppress(OSError), filelock.FileLock(lock, blocking=False) if lock.exists() else nullcontext():
                shutil.rmtree(folder, ignore_errors=True)


def has_hash(path: Path, digest: str) -> bool:
    with suppress(OSError):
        return hash_file(path) == digest
    return False


def mark_used(document: Path) -> None:
    """Moves an entry or a record to the recent end of the LRU order."""
    with suppress(OSError):
        document.touch()


def read_entry(place: Path) -> Entry:
    """Reads an entry's document, without verifying its files."""
    return read_document(
        place / ENTRY_FILE,
        FORMAT_VERSION,
        lambda data: Entry(place / "files", dict(data["hashes"]), data["facts"], data["seconds"], cached=True),
    )


def _intact(place: Path) -> Entry | None:
    with suppress(RequestError):
        entry = read_entry(place)
        if all(has_hash(entry.folder / name, digest) for name, digest in entry.hashes.items()):
            return entry
    return None
