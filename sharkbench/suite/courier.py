"""Brings files, known by their hashes, to the cache that needs them."""

from collections.abc import Iterable
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.files import hash_value
from sharkbench.reproducers.document import make_scripts_runnable
from sharkbench.store.cache import REPRODUCER, Cache, read_entry
from sharkbench.store.records import Files
from sharkbench.store.remotes import open_remote
from sharkbench.store.shelf import Shelf
from sharkbench.store.transfer import Traffic, download, upload

# No record names what is in this folder of a tank, so it may be emptied between runs.
NIGHTS_FOLDER = "nights"


def blobs_in(bundles: Iterable[Files | None]) -> dict[str, int]:
    return dict(file for files in bundles if files for file in files.values())


class Courier:
    """Without a tank, sender and receiver share one cache."""

    def __init__(self, cache: Cache, tank: str | None = None, offline: bool = False) -> None:
        self._cache = cache
        self._remote = open_remote(f"{tank.rstrip('/')}/{NIGHTS_FOLDER}", offline) if tank else None
        if self._remote:
            self._remote.require_writable()

    def pack(self, folder: Path) -> Files:
        """Sends the files of an entry of the cache."""
        files = Shelf(self._cache).keep(read_entry(folder.parent)).files
        self.send(files)
        return files

    def send(self, files: Files) -> None:
        if self._remote:
            upload(self._remote, self._cache, blobs_in([files]), Traffic())

    def receive(self, files: Files) -> None:
        self._cache.hold(blobs := blobs_in([files]))
        if self._remote:
            download(self._remote, self._cache, blobs, Traffic())

    def bring_reproducer(self, files: Files) -> Path:
        """Into the cache, where it outlasts the run."""
        source = self.unpack(files)

        def link(folder: Path) -> None:
            for name in files:
                self._cache.link(source / name, folder / name)

        folder = self._cache.get(REPRODUCER, {"files": files}, link).folder
        make_scripts_runnable(folder)
        return folder

    def unpack(self, files: Files) -> Path:
        """Into a folder that lasts as long as the run."""
        folder = self._cache.scratch / hash_value(files)
        if not all((folder / name).exists() for name in files):
            self.receive(files)
            for name, (digest, _) in files.items():
                if not self._cache.has_blob(digest):
                    raise RequestError(f"{name} is missing from the cache. Run again with --resume.")
                self._cache.link(self._cache.blob(digest), folder / name)
        return folder
