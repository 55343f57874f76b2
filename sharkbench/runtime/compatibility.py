"""Whether an Artifact's module can run here. Finding out by trying would end in an illegal instruction."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from sharkbench.core.manifest import Manifest
from sharkbench.errors import RequestError
from sharkbench.machine import cpu
from sharkbench.machine.gpu import Device
from sharkbench.machine.packages import installed_version
from sharkbench.runtime.device import absence, choose_device, list_devices

RUNTIME_PACKAGE = "iree-base-runtime"
# In the version of a build folder, before the start of its compiler's hash.
BUILD_MARK = "+build."
CPU_HAS_NO_CHOICE = "--device chooses among GPUs, and the target is the CPU. Leave it out."


def find_device(
    manifest: Manifest,
    folder: Path,
    wanted: int | str | None = None,
    devices_of: Callable[[str], list[Device]] = list_devices,
    runtime_version: str | None = None,
) -> tuple[Device | None, str | None]:
    """The GPU that the module runs on, if any; and why it cannot run here, with the command that mends it."""
    rebuild = f"sharkbench compile {shlex.quote(str(folder))} -o NEW_DIR"
    if manifest.backend == "cpu":
        if wanted is not None:
            raise RequestError(CPU_HAS_NO_CHOICE)
        if misfit := cpu_misfit(manifest.architecture, manifest.cpu_features):
            return None, f"This Artifact {misfit}. Build it again here: {rebuild}"
    else:
        rebuild += f" --target {manifest.backend}"
    installed, needed = runtime_version or installed_version(RUNTIME_PACKAGE), manifest.runtime_version
    if not same_release(installed, needed):
        fix = f"Run: pip install {RUNTIME_PACKAGE}=={needed}"
        fix = f"Give --iree {needed}" if runtime_version else fix
        fix = "Use the runtime of that build, as with --iree DIR" if BUILD_MARK in needed else fix
        return None, (
            f"This Artifact needs IREE runtime {needed}, and {installed or 'none'} is "
            f"{'in use' if runtime_version else 'installed'}. {fix}, or build it again here: {rebuild}"
        )
    if manifest.backend == "cpu":
        return None, None
    devices = devices_of(manifest.backend)
    if device := choose_device(devices, wanted, manifest.architecture):
        return device, None
    fix = "On a machine that has the device, check and time it with: sharkbench bench DIR"
    fix += f". Or build it again here: {rebuild}" if devices else ""
    return None, f"{absence(manifest.backend, manifest.architecture, devices)} {fix}"


def cpu_misfit(architecture: str, features: Iterable[str]) -> str | None:
    if architecture != cpu.architecture():
        return f"was built for {architecture}, and this machine is {cpu.architecture()}"
    lacking = cpu.lacking(features)
    return f"needs CPU features that this machine lacks: {', '.join(lacking)}" if lacking else None


def same_release(installed: str | None, needed: str) -> bool:
    return installed is not None and installed.split(".")[:2] == needed.split(".")[:2]
