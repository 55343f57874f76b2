"""Finds and opens IREE's devices."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

from sharkbench.errors import RequestError
from sharkbench.machine import affinity
from sharkbench.machine.gpu import Device, describe_device
from sharkbench.machine.resources import allowed_cpus

DRIVERS = {"vulkan": "vulkan", "cuda": "cuda", "rocm": "hip", "metal": "metal"}
HOW_TO_GET = {
    "vulkan": "install your GPU's Vulkan driver, or mesa-vulkan-drivers and libvulkan1 for a software device",
    "cuda": "install NVIDIA's driver, so that nvidia-smi lists the GPU",
    "rocm": "install ROCm's HIP runtime",
    "metal": "use macOS, where sharkbench.load and sharkbench run work, but no command that checks or times",
}
WORKER_START_SECONDS = 1
_flags_lock = threading.Lock()


def runtime_flags(threads: int) -> list[str]:
    """The same flags serve IREE's command-line tools."""
    return [f"--task_topology_group_count={threads}"]


def create_device(threads: int, device: Device | None = None) -> Any:
    import iree.runtime

    if device:
        driver = iree.runtime.get_driver(DRIVERS[device.target])
        return driver.create_device(driver.query_available_devices()[device.index]["device_id"])
    # Flags are global and are read when a driver is made, so the cached driver would keep its first thread count.
    with _flags_lock:
        iree.runtime.flags.parse_flags(*runtime_flags(threads))
        # IREE's unpinned workers widen their affinity to every CPU, even beyond the process's.
        allowed = allowed_cpus()
        cores = affinity.pinned_cores() or [allowed] * threads * (len(allowed) < (os.cpu_count() or 1))
        earlier = affinity.thread_ids() if cores else set()
        created = iree.runtime._binding.create_hal_driver("local-task").create_default_device()
        if cores:
            affinity.pin(_started_workers(earlier, threads), cores)
        return created


def _started_workers(earlier: set[int], count: int) -> list[int]:
    """A worker sets its own affinity as it starts, so this waits until all are asleep."""
    deadline = time.monotonic() + WORKER_START_SECONDS
    while True:
        asleep = {}
        for thread in affinity.thread_ids() - earlier:
            with suppress(OSError):  # Some other thread, which has ended.
                name, _, state = (affinity.TASKS / str(thread) / "stat").read_bytes().rpartition(b") ")
                if b"(iree-worker" in name:
                    asleep[thread] = state.startswith(b"S")
        if sum(asleep.values()) >= count or time.monotonic() > deadline:
            return list(asleep)
        time.sleep(0.001)


def list_devices(target: str) -> list[Device]:
    """Empty where the driver is missing."""
    import iree.runtime

    try:
        driver = iree.runtime.get_driver(DRIVERS[target])
        found = driver.query_available_devices()
    except (RuntimeError, ValueError):
        return []
    return [
        describe_device(target, index, each["path"], each["name"], driver.dump_device_info(each["device_id"]))
        for index, each in enumerate(found)
    ]


def choose_device(devices: list[Device], wanted: int | str | None, architecture: str | None) -> Device | None:
    """`wanted` is a number or part of a name. Without it, hardware comes before software."""
    if wanted is not None and devices:
        text = str(wanted).strip().lower()
        by_number = [each for each in devices if text == str(each.index)]
        by_name = [each for each in devices if text in each.name.lower() or text == each.path.lower()]
        if not (chosen := by_number or ([] if text.isdecimal() and len(text) < 3 else by_name)):
            raise RequestError(f"There is no --device {wanted}. Choose from: {listed(devices)}.")
        devices = chosen
    fitting = [each for each in devices if architecture is None or each.can_run(architecture)]
    return min(fitting, key=lambda each: each.is_software, default=None)


def listed(devices: list[Device]) -> str:
    return "; ".join(f"{each.index}: {each} ({each.architecture})" for each in devices)


def absence(target: str, architecture: str | None, devices: list[Device]) -> str:
    if not devices:
        return f"This machine has no {target} device; to get one, {HOW_TO_GET[target]}."
    return f"The {target} device cannot run code for {architecture}. This machine has {listed(devices)}."
