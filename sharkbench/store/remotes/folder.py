"""A tank in a folder: on a disk to carry, on a shared drive, or behind a web server."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import fsspec

from sharkbench.core.errors import RequestError
from sharkbench.store.remotes.base import Moved, Remote

PARTIAL_FOLDER, LOCK_FILE = "partial", "index.lock"
ABANDONED_SECONDS = 3600


class FolderRemote(Remote):
    access_advice = "Check the folder's permissions."
    piece_bytes = 1 << 20

    def __init__(self, url: str) -> None:
        self.path = Path(url).expanduser().absolute()
        super().__init__(url, fsspec.filesystem("file"), str(self.path))

    def write(self, path: str, source: Path, moved: Moved) -> None:
        target, partial = self.path / path, self.path / PARTIAL_FOLDER / uuid.uuid4().hex
        try:
            with self._writing():
                for folder in (target.parent, partial.parent):
                    folder.mkdir(parents=True, exist_ok=True)
                with source.open("rb") as original, partial.open("wb") as copy:
                    while piece := original.read(self.piece_bytes):
                        moved(copy.write(piece))
                    copy.flush()
                    os.fsync(copy.fileno())  # The disk may be unplugged as soon as we are done.
                partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()

    def require_writable(self) -> None:
        with self._writing():
            (self.path / PARTIAL_FOLDER).mkdir(parents=True, exist_ok=True)
        for path in (self.path / PARTIAL_FOLDER).glob("[0-9a-f]" * 32):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                    path.unlink()

    @contextmanager
    def publishing(self) -> Iterator[None]:
        with self._writing(), filelock.FileLock(self.path / LOCK_FILE, mode=0o666):
            yield

    def explain(self, error: Exception, path: str) -> RequestError:
        if isinstance(error, (PermissionError, FileNotFoundError, NotADirectoryError)):
            return super().explain(error, path)
        return RequestError(f"{self.path / path} cannot be read: {error}. Check the disk.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RequestError(
                f"Cannot write to the tank in {self}: {error.strerror or error}. Make room, or choose another folder."
            ) from error
