"""Brings an Artifact's weights into memory, where its module reads them in place. Forked processes share them."""

import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.manifest import Manifest
from sharkbench.errors import RequestError
from sharkbench.runtime.contents import changed, has_hash, unreadable

# IREE makes its own copies of weights that we have not packed. From this size on they are mapped, not held twice.
MIN_MAPPED_BYTES = 64 << 20


class Weights:
    def __init__(self, manifest: Manifest, folder: Path, verify: bool) -> None:
        self._path, expected = folder / WEIGHTS_FILE, manifest.files[WEIGHTS_FILE]
        self.size, self._sha256 = expected["size"], expected["sha256"]
        self._is_mapped = not manifest.packed and self.size >= MIN_MAPPED_BYTES
        try:
            with self._path.open("rb") as file:
                self._stamp = _stamp(file.fileno())
                if self._stamp[0] != self.size:
                    raise changed(self._path)
                if self._is_mapped:
                    self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                    self._descriptor = os.dup(file.fileno())
                    weakref.finalize(self, os.close, self._descriptor).atexit = False
                else:
                    self._memory = huge_pages(self.size)
                    file.readinto(self._memory)
        except (FileNotFoundError, PermissionError) as error:
            raise unreadable(self._path, error) from error
        if verify and not has_hash(self._memory, self._sha256):
            raise changed(self._path)

    @contextmanager
    def initialising(self) -> Iterator[mmap.mmap]:
        """Initialise the module inside this. The memory stays valid afterwards."""
        yield self._memory
        if self._is_mapped:
            # IREE has made its copies by now. The pages that it still reads come back from the file.
            self._memory.madvise(mmap.MADV_DONTNEED)

    def require_unchanged(self) -> None:
        """A mapping outlives its file's name, but shows what is written into the file."""
        if self._is_mapped and (stamp := _stamp(self._descriptor)) != self._stamp:
            if stamp[0] != self.size or not has_hash(self._memory, self._sha256):
                raise RequestError(
                    f"{self._path} was overwritten while it was in use. Load the Artifact again. To replace one that "
                    "is in use, delete or rename its folder first."
                )
            self._stamp = stamp


def huge_pages(size: int) -> mmap.mmap:
    """They are faster, where the system has them."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _stamp(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
