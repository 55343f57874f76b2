"""From `--iree` to a Toolchain: a release, a folder of wheels, or a build folder."""

import re
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.machine.packages import installed_version
from sharkbench.store.cache import Cache
from sharkbench.toolchains import wheels
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, Toolchain
from sharkbench.toolchains.folders import toolchain_in

INSTALLED = "installed"
VERSION = re.compile(r"v?(\d+\.\d+)(\.\d+)?((?:rc|a|b|\.dev|\.post)\d+)?", re.ASCII)


def pinned(wanted: str | None, offline: bool) -> str | None:
    """Resolves `--iree` to a full version or an absolute path. The installed toolchain is None."""
    if wanted is None or wanted == INSTALLED:
        return None
    if wanted in wheels.NEWEST:
        wanted = wheels.newest_version(wanted, offline)
    if match := VERSION.fullmatch(wanted):
        return f"{match[1]}{match[2] or '.0'}{match[3] or ''}"
    if not wanted.strip() or not (folder := Path(wanted).expanduser()).is_dir():
        raise RequestError(
            f"--iree {wanted} is neither a version nor a folder. Give a release such as 3.9.0, "
            f"{' or '.join(wheels.NEWEST)}, a folder of wheels, or a build folder."
        )
    return str(folder.absolute())


def open_toolchain(cache: Cache, wanted: str | None, offline: bool) -> Toolchain | None:
    """The toolchain that `--iree` names, installed if need be. None stands for the environment's own."""
    wanted = pinned(wanted, offline)
    if wanted is None or wanted == installed_version(COMPILER_PACKAGE):
        return None
    if not (folder := Path(wanted)).is_absolute():
        return toolchain_in(cache, wheels.install_release(cache, wanted, offline))
    if any(folder.glob(wheels.PATTERN)):
        return toolchain_in(cache, wheels.install_wheels(cache, folder))
    return toolchain_in(cache, folder)
