"""Brings an Artifact's weights into memory, where its module reads them in place."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def weights_in_memory(path: Path, are_packed: bool) -> Iterator[mmap.mmap]:
    """Initialise the module inside this. The memory stays valid afterwards."""
    with path.open("rb") as file:
        if are_packed:
            memory = mmap.mmap(-1, path.stat().st_size, flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):  # Huge pages are faster, where the system has them.
                memory.madvise(mmap.MADV_HUGEPAGE)
            file.readinto(memory)
        else:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    yield memory
    if not are_packed:
        # IREE has made packed copies by now. The pages that it still reads come back from the file.
        memory.madvise(mmap.MADV_DONTNEED)
