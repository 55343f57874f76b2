"""Installs IREE's wheels into the cache, beside the installed ones, with pip and its user's settings."""

import json
import logging
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.version import Version

from sharkbench.errors import RequestError
from sharkbench.errors.secrets import without_secrets
from sharkbench.files import hash_file
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE
from sharkbench.store.cache import TOOLCHAIN, Cache
from sharkbench.toolchains.compiler import COMPILER_PACKAGE

PACKAGES = (COMPILER_PACKAGE, RUNTIME_PACKAGE)
PATTERN = "iree_base_*.whl"
# Whether each takes in pre-releases.
NEWEST = {"latest": False, "latest-pre": True}
# IREE lists its nightly wheels on a page of its own.
PRE_RELEASE_PAGE = "https://iree.dev/pip-release-links.html"
log = logging.getLogger(__name__)


def newest_version(keyword: str, offline: bool) -> str:
    if offline:
        raise RequestError(f"--iree {keyword} asks the package index, and --offline never connects. Give a version.")
    return max(_releases(f"--iree {keyword}", NEWEST[keyword]), key=Version)


def releases_between(first: str, last: str, offline: bool) -> list[str]:
    """The releases strictly between two, in order from the first. Pre-releases count if either is one."""
    if offline:
        raise RequestError("The list of releases is in the package index, and --offline never connects. Name them.")
    ends = Version(first), Version(last)
    listed = _releases("The list of releases", any(each.is_prerelease for each in ends))
    between = (name for name in listed if min(ends) < Version(name) < max(ends))
    return sorted(between, key=Version, reverse=ends[0] > ends[1])


def releases_before(version: str) -> list[str]:
    """Oldest first. A developer's build may know no version, and then it is taken to follow them all."""
    own = Version(version.partition("+")[0])
    listed = sorted(_releases("The list of releases", False), key=Version)
    return [name for name in listed if Version(name) < own or own == Version("0")]


def install_release(cache: Cache, version: str, offline: bool) -> Path:
    options = ("--pre", "--find-links", PRE_RELEASE_PAGE) if re.search("[a-z]", version) else ()
    wanted = [f"{package}=={version}" for package in PACKAGES]
    return _install(cache, f"IREE {version}", {"version": version}, None if offline else [*options, *wanted])


def install_wheels(cache: Cache, folder: Path) -> Path:
    """Installs from a folder. Of several versions, pip takes the latest that fits this Python."""
    for package in PACKAGES:
        if not any(folder.glob(f"{package.replace('-', '_')}-*.whl")):
            raise RequestError(f"{folder} has no wheel of {package}. A compiler needs its own runtime, so put in both.")
    key = {"wheels": sorted(map(hash_file, folder.glob(PATTERN)))}
    return _install(cache, f"The wheels in {folder}", key, ["--no-index", "--pre", "-f", str(folder), *PACKAGES])


def _releases(what: str, with_pre_releases: bool) -> set[str]:
    """The compiler's versions. pip passes over a page that it cannot read, so IREE's is asked for on its own."""

    def listed(*options: str) -> set[str]:
        printed = _pip(what, "index", "versions", "--json", COMPILER_PACKAGE, *options)
        return set(json.loads(printed.splitlines()[-1])["versions"])  # A verbose pip logs before it.

    if not with_pre_releases:
        return listed()
    indexed, paged = listed("--pre"), set[str]()
    with suppress(RequestError):
        paged = listed("--pre", "--no-index", "--find-links", PRE_RELEASE_PAGE)
    if not any(Version(name).is_prerelease for name in paged):
        raise RequestError(
            f"{what} needs IREE's pre-releases, and pip finds none on {PRE_RELEASE_PAGE}. "
            "Check that this machine reaches that page, or name the versions."
        )
    return indexed | paged


def _install(cache: Cache, what: str, key: dict[str, Any], arguments: list[str] | None) -> Path:
    def install(folder: Path) -> None:
        if arguments is None:
            raise RequestError(f"{what} is not in the cache, and --offline never connects. Give a folder of wheels.")
        log.info("%s: installing into the cache", what)
        _pip(what, "install", "--no-deps", "--no-compile", "--only-binary=:all:", "--target", str(folder), *arguments)
        for unused in ("bin", "iree/_runtime_libs_tracy"):
            shutil.rmtree(folder / unused, ignore_errors=True)

    key = {**key, "python": [sysconfig.get_python_version(), sysconfig.get_platform()]}
    return cache.get(TOOLCHAIN, key, install).folder


def _pip(what: str, *arguments: str) -> str:
    """Runs pip as a program, so that it follows the user's index, proxy and certificates."""
    if not find_spec("pip"):
        raise RequestError(f"{what} needs pip, which this environment lacks. Run: {sys.executable} -m ensurepip")
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        said = without_secrets(done.stderr.strip())[-600:]
        raise RequestError(f"{what} cannot be installed. pip says: {said}\nCorrect --iree, or pip's settings.")
    return done.stdout
