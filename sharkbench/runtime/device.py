"""IREE's CPU device, with a chosen number of threads."""

import threading
from typing import Any

_flags_lock = threading.Lock()


def runtime_flags(threads: int) -> list[str]:
    """The same flags serve IREE's command-line tools."""
    return [f"--task_topology_group_count={threads}"]


def create_device(threads: int) -> Any:
    import iree.runtime

    # Flags are global and are read when a driver is made, so the cached driver would keep its first thread count.
    with _flags_lock:
        iree.runtime.flags.parse_flags(*runtime_flags(threads))
        return iree.runtime._binding.create_hal_driver("local-task").create_default_device()
