"""Tunes glibc's allocator for a process that is short of memory."""

import ctypes

M_MMAP_THRESHOLD = -3


def release_large_blocks() -> None:
    """From now on, a freed block of 1 MiB or more goes back to the system.

    By default, tensors of up to 32 MiB come from the heap, whose holes nearly double what a backward pass holds.
    """
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)
