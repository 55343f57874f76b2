"""Moves blobs: side by side, in small pieces, again after a failure, and never taken on trust."""

import hashlib
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from sharkbench.errors import RequestError
from sharkbench.files import hash_file, size_text
from sharkbench.store.cache import Cache
from sharkbench.store.ownership import BLOBS_FOLDER, PARTIAL_FOLDER, download_lock
from sharkbench.store.remotes.base import Flaky, Missing, Remote
from sharkbench.text import counted

SIDE_BY_SIDE, PROGRESS_SECONDS = 4, 2.0
# The waits between tries that got no further.
PAUSES = (0.25, 1.0, 4.0)
T = TypeVar("T")
U = TypeVar("U")
log = logging.getLogger(__name__)


@dataclass
class Traffic:
    blobs: int = 0
    bytes: int = 0

    def __str__(self) -> str:
        return f"{counted(self.blobs, 'blob')}, {size_text(self.bytes)}"


class Progress:
    def __init__(self, verb: str, total: int, traffic: Traffic) -> None:
        self._verb, self._total, self._traffic, self._done = verb, total, traffic, 0
        self._lock, self._started = threading.Lock(), time.monotonic()
        self._shown = self._started

    def moved(self, count: int) -> None:
        with self._lock:
            self._done += count
            self._traffic.bytes += count
            if (now := time.monotonic()) - self._shown >= PROGRESS_SECONDS:
                self._shown, rate = now, size_text(self._done / (now - self._started))
                done = size_text(min(self._done, self._total))
                log.info("  %s: %s of %s, %s/s", self._verb, done, size_text(self._total), rate)

    def finished_blob(self) -> None:
        with self._lock:
            self._traffic.blobs += 1


def blob_path(digest: str) -> str:
    return f"blobs/{digest[:2]}/{digest}"


def side_by_side(function: Callable[[T], U], items: Iterable[T], width: int | None = None) -> list[U]:
    """After a failure nothing new is begun. The threads do not keep an interrupted process alive."""
    failed = threading.Event()

    def guarded(item: T) -> tuple[U | None, Exception | None]:
        try:
            return None if failed.is_set() else function(item), None
        except Exception as error:
            failed.set()
            return None, error

    with ThreadPool(width or SIDE_BY_SIDE) as pool:
        outcomes = pool.map(guarded, items, chunksize=1)
    if errors := [error for _, error in outcomes if error]:
        raise errors[0]
    return [value for value, _ in outcomes]  # type: ignore[misc]


def retrying(attempt: Callable[[], T], reached: Callable[[], int] = lambda: 0) -> T:
    """A try that has `reached` further than any before it is not counted."""
    pauses, best = iter(PAUSES), reached()
    while True:
        try:
            return attempt()
        except Flaky as error:
            if reached() > best:
                pauses, best = iter(PAUSES), reached()
            if (pause := next(pauses, None)) is None:
                raise
            log.info("  trying again: %s", str(error).partition(". ")[0])
            time.sleep(pause)


def read_small(remote: Remote, path: str, limit: int) -> bytes:
    def attempt() -> bytes:
        content = bytearray()
        for piece in remote.read(path):
            content += piece
            if len(content) > limit:
                raise RequestError(f"{path} in {remote} is larger than {limit >> 20} MiB, and is refused.")
        return bytes(content)

    return retrying(attempt)


def download(remote: Remote, cache: Cache, blobs: dict[str, int], traffic: Traffic) -> None:
    """Afterwards the cache has each of them, whole. The caller holds them."""
    wanted = {digest: size for digest, size in blobs.items() if not cache.has_blob(digest)}
    if not wanted:
        return
    with cache.writing():
        for folder in (PARTIAL_FOLDER, BLOBS_FOLDER):
            (cache.root / folder).mkdir(exist_ok=True)
    needed = sum(max(size - _begun(cache, digest), 0) for digest, size in wanted.items())
    if needed > (free := shutil.disk_usage(cache.root).free):
        raise RequestError(
            f"This needs {size_text(needed)}, and the cache in {cache.root} has {size_text(free)} free. "
            "Make room there, as with sharkbench tank gc, or set SHARKBENCH_CACHE to another folder."
        )
    log.info("pull: %s, from %s", Traffic(len(wanted), needed), remote)
    progress = Progress("pull", needed, traffic)

    def one(digest: str) -> None:
        with cache.lock(download_lock(digest)):
            if not cache.has_blob(digest):  # Another run may have been quicker.
                _download(remote, cache, digest, wanted[digest], progress)
                progress.finished_blob()

    side_by_side(one, sorted(wanted, key=wanted.__getitem__, reverse=True))


def upload(remote: Remote, cache: Cache, blobs: dict[str, int], traffic: Traffic, force: bool = False) -> None:
    """A blob that is there with the right size is not sent again, unless by `force`."""

    def is_wanted(digest: str) -> bool:
        return force or retrying(lambda: remote.size(blob_path(digest))) != blobs[digest]

    wanted = [digest for digest, wants in zip(blobs, side_by_side(is_wanted, blobs), strict=True) if wants]
    if not wanted:
        return
    total = sum(map(blobs.__getitem__, wanted))
    log.info("push: %s, to %s", Traffic(len(wanted), total), remote)
    progress = Progress("push", total, traffic)

    def send(digests: list[str]) -> None:
        if damaged := [cache.blob(digest) for digest in digests if not cache.has_blob(digest)]:
            raise RequestError(f"{damaged[0]} is damaged. Run sharkbench tank verify, then build it again.")
        retrying(lambda: remote.write({blob_path(digest): cache.blob(digest) for digest in digests}, progress.moved))
        for _ in digests:
            progress.finished_blob()

    wanted.sort(key=blobs.__getitem__, reverse=True)
    starts = range(0, len(wanted), remote.files_per_write)
    side_by_side(send, [wanted[start : start + starts.step] for start in starts], remote.writers)


def fault_of_remote_blob(remote: Remote, digest: str, size: int, progress: Progress) -> str | None:
    def attempt() -> str | None:
        hasher, count = hashlib.sha256(), 0
        for piece in remote.read(blob_path(digest)):
            hasher.update(piece)
            progress.moved(len(piece))
            if (count := count + len(piece)) > size:
                break
        return None if hasher.hexdigest() == digest else "is damaged"

    try:
        return retrying(attempt)
    except Missing:
        return "is missing"


def _begun(cache: Cache, digest: str) -> int:
    try:
        return (cache.root / PARTIAL_FOLDER / digest).stat().st_size
    except FileNotFoundError:
        return 0


def _download(remote: Remote, cache: Cache, digest: str, size: int, progress: Progress) -> None:
    partial, path = cache.root / PARTIAL_FOLDER / digest, blob_path(digest)

    def fetch_rest() -> None:
        with cache.writing(), partial.open("ab") as file:
            for piece in remote.read(path, file.tell()) if file.tell() < size else ():
                progress.moved(file.write(piece[: size - file.tell()]))
                if file.tell() == size:
                    break
            if file.tell() < size:
                raise Flaky(f"{path} in {remote} is cut short. Mend it with: sharkbench tank push URL")

    with cache.writing():
        for file in (partial, cache.blob(digest)):
            cache.owned.mark(file)
    for _ in range(2):  # The first time, what was begun earlier may be to blame, or the way here.
        retrying(fetch_rest, lambda: _begun(cache, digest))
        if hash_file(partial) == digest:
            with cache.writing():
                partial.replace(cache.blob(digest))
                cache.owned.remove(partial)
            return
        partial.unlink()
    raise RequestError(
        f"{path} in {remote} does not match its hash, and was not used. Mend it with: sharkbench tank push URL --force"
    )
