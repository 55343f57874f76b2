"""An NVIDIA GPU's memory, as its driver counts it."""

from sharkbench.machine.gpu import Device


def used_and_free(device: Device | None) -> tuple[int, int] | None:
    """Of the whole GPU, since a container hides which process holds what. None where NVML does not know it."""
    if device is None or device.is_software:
        return None
    try:
        import pynvml
    except ImportError:
        return None
    uuid = device.uuid
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(
            f"GPU-{uuid[:8]}-{uuid[8:12]}-{uuid[12:16]}-{uuid[16:20]}-{uuid[20:]}"
        )
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError:
        return None
    return memory.used, memory.free
