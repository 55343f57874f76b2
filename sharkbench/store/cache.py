"""Entries are folders, found by a key. Their files are links to blobs, so equal files are stored once."""

import logging
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from sharkbench.core.errors import RequestError
from sharkbench.core.files import files_under, hash_file, hash_value, read_document, write_document

FORMAT_VERSION = 1
ENTRY_FILE = "entry.json"
log = logging.getLogger(__name__)


def cache_root() -> Path:
    chosen = os.environ.get("SHARKBENCH_CACHE") or platformdirs.user_cache_dir("sharkbench")
    return Path(chosen).expanduser().resolve()


@dataclass(frozen=True)
class Entry:
    """`seconds` is how long it took to build, whenever that was."""

    folder: Path
    hashes: dict[str, str]
    facts: dict[str, Any]
    seconds: float
    cached: bool

    @property
    def digest(self) -> str:
        return hash_value(self.hashes)

    def size(self, *names: str) -> int:
        return sum((self.folder / name).stat().st_size for name in names or self.hashes)


class Cache:
    """Open it with `with`. With `rebuild`, each entry that is asked for is built anew, once."""

    def __init__(self, root: Path, rebuild: bool = False) -> None:
        self.root = root
        self.scratch = root / "scratch" / uuid.uuid4().hex
        self._rebuild = rebuild
        self._built: set[Path] = set()
        self._scratch_lock = filelock.FileLock(self.scratch / "lock")

    def __enter__(self) -> "Cache":
        with self._writing(), self.lock("scratch"):
            self._sweep_scratch()
            self.scratch.mkdir(parents=True)
            self._scratch_lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch_lock.release()
        shutil.rmtree(self.scratch, ignore_errors=True)

    @contextmanager
    def lock(self, name: str, waiting_for: str | None = None) -> Iterator[None]:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.root / "locks" / name)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if waiting_for:
                log.info("waiting for another sharkbench, which is %s", waiting_for)
            lock.acquire(poll_interval=0.25)
        try:
            yield
        finally:
            lock.release()

    def get(
        self,
        kind: str,
        key: dict[str, Any],
        build: Callable[[Path], dict[str, Any] | None],
        turn: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> Entry:
        """The entry for `key`. If it is absent or damaged, `build` fills an empty folder and returns its facts.

        It runs inside `turn`, and waiting for that is not part of its time.
        """
        place = self.root / "entries" / kind / hash_value(key)
        with self.lock(place.name, f"building the same {kind}"):
            if (not self._rebuild or place in self._built) and (entry := _intact(place)):
                return entry
            with self._writing():
                staging = Path(tempfile.mkdtemp(dir=self.scratch)) / "entry"
                (staging / "files").mkdir(parents=True)
            try:
                with turn():
                    started = time.perf_counter()
                    facts = build(staging / "files") or {}
                    seconds = time.perf_counter() - started
                with self._writing():
                    hashes = {name: self._share(path) for name, path in files_under(staging / "files").items()}
                    content = {"key": key, "hashes": hashes, "facts": facts, "seconds": seconds}
                    write_document(staging / ENTRY_FILE, FORMAT_VERSION, content)
                    place.parent.mkdir(parents=True, exist_ok=True)
                    if place.exists():
                        place.rename(staging.with_name("replaced"))
                    staging.rename(place)
            finally:
                shutil.rmtree(staging.parent, ignore_errors=True)
            self._built.add(place)
            return Entry(place / "files", hashes, facts, seconds, cached=False)

    def _share(self, path: Path) -> str:
        """Makes `path` and the blob of its content one file."""
        digest = hash_file(path)
        blob, link = self.root / "blobs" / digest, self.scratch / uuid.uuid4().hex
        blob.parent.mkdir(exist_ok=True)
        source, target = (blob, path) if blob.exists() and hash_file(blob) == digest else (path, blob)
        with suppress(OSError):  # A file system without hard links only loses the sharing.
            link.hardlink_to(source)
            link.replace(target)
        return digest

    def _sweep_scratch(self) -> None:
        """Removes what runs left behind when the machine went down."""
        for folder in self.scratch.parent.glob("*"):
            with suppress(OSError), filelock.FileLock(folder / "lock", blocking=False):
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RequestError(
                f"Cannot write to the cache in {self.root}: {error.strerror or error}. "
                "Make room there, or set SHARKBENCH_CACHE to another folder."
            ) from error


def _intact(place: Path) -> Entry | None:
    def parse(data: dict[str, Any]) -> Entry | None:
        entry = Entry(place / "files", data["hashes"], data["facts"], data["seconds"], cached=True)
        return entry if all(hash_file(entry.folder / name) == digest for name, digest in entry.hashes.items()) else None

    try:
        return read_document(place / ENTRY_FILE, FORMAT_VERSION, parse)
    except RequestError:
        return None
