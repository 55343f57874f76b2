"""Turns a result in IREE's memory into an array of the caller's own: zero-copy if it is large."""

import weakref
from typing import Any

import numpy as np

from sharkbench.runtime.forking import leave_to_parent

# A smaller result is copied, which takes no time to speak of and frees it from its module.
MIN_ZERO_COPY_BYTES = 8_000_000


class _BufferOwner:
    """The base of an array. IREE does not reuse the memory while this lives."""

    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def to_array(view: Any, dtype: str, session: object) -> np.ndarray:
    mapped = view.map().asarray(view.shape, np.dtype(dtype))
    if mapped.nbytes < MIN_ZERO_COPY_BYTES:
        return mapped.copy()
    owner = _BufferOwner(mapped.__array_interface__)
    # The memory belongs to the session's device, so it must be released first. A finalizer holds both out of the
    # garbage collector's reach, which would end them in any order.
    weakref.finalize(owner, _release, [session, mapped]).atexit = False
    leave_to_parent(mapped)
    return np.asarray(owner)


class DeviceToHost:
    """Copies results from a GPU. IREE's own `to_host` fails on Vulkan, since its arrays are not page-aligned."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._staging: Any = None

    def __call__(self, view: Any, dtype: str) -> np.ndarray:
        from iree.runtime import BufferUsage, HalFence, MemoryType

        if not view.byte_length:
            return np.empty(view.shape, dtype)
        source = view.get_buffer()
        if self._staging is None or self._staging.byte_length() < source.byte_length():
            self._staging = self._device.allocator.allocate_buffer(
                memory_type=int(MemoryType.HOST_LOCAL | MemoryType.DEVICE_VISIBLE),
                allowed_usage=int(BufferUsage.TRANSFER_TARGET | BufferUsage.MAPPING_SCOPED),
                allocation_size=source.byte_length(),
            )
        semaphore = self._device.create_semaphore(0)
        ready, done = (HalFence.create_at(semaphore, value) for value in (0, 1))
        self._device.queue_copy(source, self._staging, wait_semaphores=ready, signal_semaphores=done)
        done.wait()
        return self._staging.map().asarray(view.shape, np.dtype(dtype)).copy()


def _release(held: list[Any]) -> None:
    while held:
        held.pop()
