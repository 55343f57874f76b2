"""Whether an Artifact's module can run here. Finding out by trying would end in an illegal instruction."""

import shlex
from pathlib import Path

from sharkbench.core import cpu
from sharkbench.core.manifest import Manifest
from sharkbench.core.versions import installed_version

RUNTIME_PACKAGE = "iree-base-runtime"


def obstacle(manifest: Manifest, folder: Path) -> str | None:
    """Why the module cannot run on this machine, and the command that mends it; None if it can."""
    rebuild = f"sharkbench compile {shlex.quote(str(folder))} -o NEW_DIR"
    if manifest.architecture != cpu.architecture():
        return (
            f"This Artifact was built for {manifest.architecture}, and this machine is {cpu.architecture()}. "
            f"Build it again here: {rebuild}"
        )
    if lacking := cpu.lacking(manifest.cpu_features):
        return (
            f"This Artifact needs CPU features that this machine lacks: {', '.join(lacking)}. "
            f"Build it again here: {rebuild}"
        )
    installed = installed_version(RUNTIME_PACKAGE)
    if installed is None or _release(installed) != _release(manifest.runtime_version):
        return (
            f"This Artifact needs IREE runtime {manifest.runtime_version}, and {installed or 'none'} is installed. "
            f"Run: pip install {RUNTIME_PACKAGE}=={manifest.runtime_version}, or build it again here: {rebuild}"
        )
    return None


def _release(version: str) -> list[str]:
    return version.split(".")[:2]
