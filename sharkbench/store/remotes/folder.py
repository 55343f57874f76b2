"""A tank in a folder: on a disk to carry, on a shared drive, or behind a web server."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import fsspec

from sharkbench.errors import RequestError
from sharkbench.store.ownership import PREFIX, UUID, named
from sharkbench.store.remotes.base import Moved, Remote, Transient

PARTIAL_FOLDER, LOCK_FILE = "partial", "index.lock"


class FolderRemote(Remote):
    access_advice = "Check the folder's permissions."
    chunk_bytes = 1 << 20

    def __init__(self, url: str) -> None:
        self.path = Path(url).expanduser().absolute()
        super().__init__(url, fsspec.filesystem("file"), str(self.path))

    def write(self, files: dict[str, Path], moved: Moved) -> None:
        for path, source in files.items():
            target, partial = self.path / path, self.path / PARTIAL_FOLDER / f"{PREFIX}{uuid.uuid4().hex}"
            with self._writing():
                for folder in (target.parent, partial.parent):
                    folder.mkdir(parents=True, exist_ok=True)
                with _claiming(partial):
                    with source.open("rb") as original, partial.open("wb") as copy:
                        while chunk := original.read(self.chunk_bytes):
                            moved(copy.write(chunk))
                        copy.flush()
                        os.fsync(copy.fileno())  # The disk may be unplugged as soon as we are done.
                    if not partial.exists():  # On a shared drive whose locks do not reach other machines.
                        raise Transient(f"Another push to {self} removed a file of this one. Push again.")
                    partial.replace(target)

    def require_writable(self) -> None:
        """Creates the folder, and removes what interrupted pushes have left."""
        with self._writing():
            (self.path / PARTIAL_FOLDER).mkdir(parents=True, exist_ok=True)
        for path in named(self.path / PARTIAL_FOLDER, rf"{PREFIX}{UUID}(\.lock)?"):
            with suppress(OSError), _claiming(path.with_suffix(""), blocking=False):
                pass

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


@contextmanager
def _claiming(partial: Path, blocking: bool = True) -> Iterator[None]:
    """Holds the lock that shows a partial file to be in use, and removes both afterwards."""
    lock = partial.with_suffix(".lock")
    with filelock.FileLock(lock, mode=0o666, blocking=blocking):
        try:
            yield
        finally:
            for path in (partial, lock):
                with suppress(OSError):
                    path.unlink()
