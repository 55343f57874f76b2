"""A GPU, and which of IREE's architectures suits it."""

import re
from dataclasses import dataclass

# IREE has no description of the capabilities between these. A module holds PTX, which later cards compile.
CUDA_CAPABILITIES = (60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 120, 121)
NVIDIA, AMD = 0x10DE, 0x1002
# By a Vulkan device's vendor, name and features. The first that matches counts.
VULKAN_ARCHITECTURES = (
    (NVIDIA, r"RTX 20|GTX 16|Quadro RTX|TITAN RTX|\bT4\b", "sm_75"),
    (NVIDIA, r"cooperativeMatrix=yes", "sm_80"),
    (NVIDIA, r"", "sm_60"),
    (AMD, r"(RX 9\d{3}|R9700|GFX12).*cooperativeMatrix=yes", "rdna4"),
    (AMD, r"cooperativeMatrix=yes", "rdna3"),
    (AMD, r"RX 5\d{3}|NAVI1", "rdna1"),
    (AMD, r"minSubgroupSize=32", "rdna2"),
)
# For any other card: an architecture with its subgroups, 64-bit integers and no matrix units.
BY_SUBGROUP_SIZE = {8: "llvmpipe", 16: "valhall4", 32: "sm_60", 64: "adreno"}
PORTABLE_PROFILE = "vp_"


@dataclass(frozen=True)
class Device:
    """`target` is how it is reached. `path` holds its UUID, which is the same through Vulkan and CUDA.

    `capability` is the latest of NVIDIA's whose code it runs, which may be above that of its `architecture`.
    """

    target: str
    index: int
    path: str
    name: str
    architecture: str
    is_software: bool = False
    capability: int = 0

    def __str__(self) -> str:
        return f"{self.name}, a software device" if self.is_software else self.name

    @property
    def uuid(self) -> str:
        return self.path.removeprefix("GPU-").replace("-", "").lower()

    def can_run(self, architecture: str) -> bool:
        """Code for an earlier generation of its own family runs too, except ROCm's, which is machine code."""
        if self.target == "rocm":
            return architecture == self.architecture
        (family, own), (other_family, other) = map(_generation, (self.architecture, architecture))
        return (family == other_family and max(own, self.capability) >= other) or architecture.startswith(
            PORTABLE_PROFILE
        )


def describe_device(target: str, index: int, path: str, name: str, report: str) -> Device:
    """`report` is what IREE's driver prints about it."""

    def found(pattern: str, default: str = "") -> str:
        match = re.search(pattern, report, re.MULTILINE)
        return match[1] if match else default

    capability = int(found(r"compute-capability: (\d+\.\d)", "0").replace(".", ""))
    if target == "cuda":
        architecture = nearest_cuda(capability)
    elif target == "rocm":
        architecture = found(r"gpu-arch-name: (\w+)")
    elif target == "vulkan":
        name, vendor = found(r"^name: (.*)", name), int(found(r"^vendor_id: (\w+)", "0"), 0)
        known = (
            architecture
            for maker, pattern, architecture in VULKAN_ARCHITECTURES
            if maker == vendor and re.search(pattern, report, re.DOTALL)
        )
        subgroup = int(found(r"^subgroup: size=(\d+)", "32"))
        architecture = next(known, BY_SUBGROUP_SIZE[min(BY_SUBGROUP_SIZE, key=lambda size: abs(size - subgroup))])
        if architecture == "sm_80":  # SPIR-V for the later ones needs nothing more.
            capability = CUDA_CAPABILITIES[-1]
    else:
        architecture = "apple"
    return Device(target, index, path, name, architecture, found(r"^type: (\w+)") == "cpu", capability)


def nearest_cuda(capability: int) -> str:
    """Ampere stands in for Hopper and the data centre's Blackwell. A card older than all keeps its own name."""
    known = [each for each in CUDA_CAPABILITIES if each <= capability]
    return f"sm_{80 if 89 < capability < 120 else max(known, default=capability)}"


def _generation(architecture: str) -> tuple[str, int]:
    if match := re.fullmatch(r"gfx(1\d)(\d)\w", architecture):
        return "rdna", int(match[1]) - 8 - (match[1] == "10" and match[2] < "3")
    match = re.fullmatch(r"(sm_|rdna|valhall)(\d+)", architecture)
    return (match[1], int(match[2])) if match else (architecture, 0)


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
