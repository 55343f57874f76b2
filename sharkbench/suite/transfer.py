"""Moves files, known by their hashes, between the caches of a nightly run's workers."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.files import hash_value
from sharkbench.reproducers.document import make_scripts_runnable
from sharkbench.store.cache import REPRODUCER, Cache, read_entry
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.records import Files
from sharkbench.store.remotes import open_remote
from sharkbench.store.transfer import Traffic, download, upload
from sharkbench.suite.night import Outcome

# No record names what is in this folder of a tank, so it may be emptied between runs.
NIGHTS_FOLDER = "nights"


def blobs_in(bundles: Iterable[Files | None]) -> dict[str, int]:
    return dict(file for files in bundles if files for file in files.values())


class FileTransfer:
    """Files travel through the `tank`. Without one, sender and receiver share one cache."""

    def __init__(self, cache: Cache, tank: str | None = None, offline: bool = False) -> None:
        self.cache = cache
        self._remote = open_remote(f"{tank.rstrip('/')}/{NIGHTS_FOLDER}", offline) if tank else None
        if self._remote:
            self._remote.require_writable()

    def pack(self, folder: Path) -> Files:
        """Sends the files of a cache entry, and gives their hashes."""
        files = LocalRecords(self.cache).keep(read_entry(folder.parent)).files
        self.send(files)
        return files

    def send(self, *bundles: Files) -> None:
        if self._remote:
            upload(self._remote, self.cache, blobs_in(bundles), Traffic())

    def receive(self, files: Files) -> None:
        self.cache.hold(blobs := blobs_in([files]))
        if self._remote:
            download(self._remote, self.cache, blobs, Traffic())

    def with_local_reproducer(self, outcome: Outcome) -> Outcome:
        """Fetches its reproducer, which another machine may have made, into a cache entry that outlasts the run."""
        if not (files := outcome.reproducer):
            return outcome
        source = self.unpack(files)

        def link(folder: Path) -> None:
            for name in files:
                self.cache.link(source / name, folder / name)

        folder = self.cache.get(REPRODUCER, {"files": files}, link).folder
        make_scripts_runnable(folder)
        return outcome.updated(result=replace(outcome.result, reproducer=str(folder)))

    def unpack(self, files: Files) -> Path:
        """Fetches them into a folder that lasts as long as the run."""
        folder = self.cache.scratch / hash_value(files)
        if not all((folder / name).exists() for name in files):
            self.receive(files)
            for name, (digest, _) in files.items():
                if not self.cache.has_blob(digest):
                    raise RequestError(f"{name} is missing from the cache. Run again with --resume.")
                self.cache.link(self.cache.blob(digest), folder / name)
        return folder
