"""Finds and opens IREE's devices."""

import threading
from typing import Any

from sharkbench.core.device import Device, describe_device
from sharkbench.core.errors import RequestError

DRIVERS = {"vulkan": "vulkan", "cuda": "cuda", "rocm": "hip", "metal": "metal"}
HOW_TO_GET = {
    "vulkan": "install your GPU's Vulkan driver, or mesa-vulkan-drivers and libvulkan1 for a software device",
    "cuda": "install NVIDIA's driver, so that nvidia-smi lists the GPU",
    "rocm": "install ROCm's HIP runtime",
    "metal": "use macOS, where sharkbench.load and sharkbench run work, but no command that checks or times",
}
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
        return iree.runtime._binding.create_hal_driver("local-task").create_default_device()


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
