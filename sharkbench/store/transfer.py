"""Downloads and uploads blobs: in parallel, in chunks, with retries, resumed and verified."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import tenacity

from sharkbench.errors import RequestError
from sharkbench.files import size_text
from sharkbench.store.cache import Cache, has_hash
from sharkbench.store.ownership import BLOBS_FOLDER, PARTIAL_FOLDER, download_lock
from sharkbench.store.remotes.base import Remote, Transient
from sharkbench.text import counted

THREADS, PROGRESS_SECONDS = 4, 2.0
ATTEMPTS, BACKOFF = 4, tenacity.wait_exponential(multiplier=0.25, exp_base=4)
REPAIR = "Repair it with: sharkbench tank push URL --force"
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
    """Adds to `traffic` from any thread, and logs the rate now and then."""

    def __init__(self, verb: str, total: int, traffic: Traffic) -> None:
        self._verb, self._total, self._traffic, self._done = verb, total, traffic, 0
        self._lock, self._started = threading.Lock(), time.monotonic()
        self._shown = self._started

    def moved(self, count: int, blobs: int = 0) -> None:
        with self._lock:
            self._done += count
            self._traffic.bytes += count
            self._traffic.blobs += blobs
            if (now := time.monotonic()) - self._shown >= PROGRESS_SECONDS:
                self._shown, rate = now, size_text(self._done / (now - self._started))
                done = size_text(min(self._done, self._total))
                log.info("  %s: %s of %s, %s/s", self._verb, done, size_text(self._total), rate)


def blob_path(digest: str) -> str:
    return f"blobs/{digest[:2]}/{digest}"


def parallel_map(function: Callable[[T], U], items: Collection[T], threads: int | None = None) -> dict[T, U]:
    """The result for each item, in their order. After a failure nothing new is begun."""
    failed = threading.Event()

    def guarded(item: T) -> Any:
        try:
            return None if failed.is_set() else function(item)
        except Exception:
            failed.set()
            raise

    # Ctrl-C would wait for a ThreadPoolExecutor's running transfers. These threads are daemons.
    with ThreadPool(threads or THREADS) as pool:
        return dict(zip(items, pool.map(guarded, items, chunksize=1), strict=True))


def retrying(attempt: Callable[[], T], reached: Callable[[], int] = lambda: 0) -> T:
    """Retries transient errors with backoff. The count starts anew when an attempt has `reached` further."""
    best = reached()

    def restart_on_progress(state: tenacity.RetryCallState) -> None:
        nonlocal best
        if reached() > best:
            best, state.attempt_number = reached(), 1

    def report(state: tenacity.RetryCallState) -> None:
        log.info("  trying again: %s", str(state.outcome and state.outcome.exception()).partition(". ")[0])

    stop, retry = tenacity.stop_after_attempt(ATTEMPTS), tenacity.retry_if_exception_type(Transient)
    return tenacity.Retrying(
        stop=stop, wait=BACKOFF, retry=retry, after=restart_on_progress, before_sleep=report, reraise=True
    )(attempt)


def read_bounded(remote: Remote, path: str, limit: int) -> bytes:
    def attempt() -> bytes:
        content = bytearray()
        for chunk in remote.read(path):
            content += chunk
            if len(content) > limit:
                raise RequestError(f"{path} in {remote} is larger than {limit >> 20} MiB, and is refused.")
        return bytes(content)

    return retrying(attempt)


def download(remote: Remote, cache: Cache, blobs: dict[str, int], traffic: Traffic) -> None:
    """Fetches the blobs that the cache does not have intact. The caller has pinned them with `Cache.hold`."""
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
                progress.moved(0, blobs=1)

    parallel_map(one, sorted(wanted, key=wanted.__getitem__, reverse=True))


def upload(remote: Remote, cache: Cache, blobs: dict[str, int], traffic: Traffic, force: bool = False) -> None:
    """Sends the blobs that the remote does not have at the right size, or with `force` all."""

    def is_wanted(digest: str) -> bool:
        return force or retrying(lambda: remote.size(blob_path(digest))) != blobs[digest]

    wanted = [digest for digest, wants in parallel_map(is_wanted, blobs).items() if wants]
    if not wanted:
        return
    total = sum(map(blobs.__getitem__, wanted))
    log.info("push: %s, to %s", Traffic(len(wanted), total), remote)
    progress = Progress("push", total, traffic)

    def send(digests: tuple[str, ...]) -> None:
        if damaged := [cache.blob(digest) for digest in digests if not cache.has_blob(digest)]:
            raise RequestError(f"{damaged[0]} is damaged. Run sharkbench tank verify, then build it again.")
        retrying(lambda: remote.write({blob_path(digest): cache.blob(digest) for digest in digests}, progress.moved))
        progress.moved(0, blobs=len(digests))

    wanted.sort(key=blobs.__getitem__, reverse=True)
    starts = range(0, len(wanted), remote.files_per_write)
    parallel_map(send, [tuple(wanted[start : start + starts.step]) for start in starts], remote.writers)


def _begun(cache: Cache, digest: str) -> int:
    try:
        return (cache.root / PARTIAL_FOLDER / digest).stat().st_size
    except FileNotFoundError:
        return 0


def _download(remote: Remote, cache: Cache, digest: str, size: int, progress: Progress) -> None:
    partial, path = cache.root / PARTIAL_FOLDER / digest, blob_path(digest)

    def fetch_rest() -> None:
        with cache.writing(), partial.open("ab") as file:
            for chunk in remote.read(path, file.tell()) if file.tell() < size else ():
                progress.moved(file.write(chunk[: size - file.tell()]))
                if file.tell() == size:
                    break
            if file.tell() < size:
                raise Transient(f"{path} in {remote} is cut short. Repair it with: sharkbench tank push URL")

    with cache.writing():
        for file in (partial, cache.blob(digest)):
            cache.owned.mark(file)
    for _ in range(2):  # The first time, an old partial file or the network may be to blame.
        retrying(fetch_rest, lambda: _begun(cache, digest))
        if has_hash(partial, digest):
            with cache.writing():
                partial.replace(cache.blob(digest))
                cache.owned.remove(partial)
            return
        partial.unlink()
    raise RequestError(f"{path} in {remote} does not match its hash, and was not used. {REPAIR}")
