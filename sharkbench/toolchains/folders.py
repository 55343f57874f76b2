"""Finds a compiler and its runtime in a folder: one that wheels were installed into, a build, or its installation."""

import os
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.files import hash_file, hash_value
from sharkbench.machine.packages import installed_version, require
from sharkbench.runtime.compatibility import BUILD_MARK, RUNTIME_PACKAGE
from sharkbench.store.cache import RUNTIME, Cache, has_hash
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, Toolchain, stamp_of
from sharkbench.toolchains.runtime import (
    BENCHMARK_TOOL,
    BINDINGS_FOLDER,
    RUN_TOOL,
    TOOLS_FOLDER,
    KeptRuntime,
    runtime_tool,
)

COMPILER_PLACES = ("tools", "bin", ".", "iree/compiler/_mlir_libs")
TOOL_PLACES = ("tools", "bin", ".", "iree/_runtime_libs")
BINDING_PLACES = ("runtime/bindings/python", "python_packages/iree_runtime", ".")
BINDING_PARTS = ("iree/runtime", "iree/_runtime", "iree/_runtime_libs", "iree_base_runtime.libs")
VERSION_SECONDS = 30


def toolchain_in(cache: Cache, folder: Path) -> Toolchain:
    """The toolchain in a folder. Its runtime is copied. Its compiler is large and knows its folder, so it stays."""
    if not (compiler := _first(folder, COMPILER_PLACES, "iree-compile")):
        raise RequestError(
            f"--iree {folder} has no tools/iree-compile and no IREE wheels. Give the top of a finished build folder."
        )
    if not os.access(compiler, os.X_OK):
        raise RequestError(f"{compiler} may not be run. Fix that with: chmod +x {compiler}")
    real = compiler.resolve().parent
    places = (real, real.parent / "lib", real.parent / "lib64", folder / "lib")
    libraries = sorted({path.resolve() for place in places for path in place.glob("libIREECompiler.so*")})
    binaries = [compiler, *libraries, *real.glob("iree-lld")]
    stamps = tuple(map(stamp_of, binaries))
    if version := _version_in(folder, COMPILER_PACKAGE):
        if (other := _version_in(folder, RUNTIME_PACKAGE)) != version:
            raise RequestError(f"The compiler is {version}, and the runtime is {other}. Give both of one version.")
        digest, stamps = hash_file((libraries or binaries)[0]), ()
    else:
        digest = hash_value(list(map(hash_file, binaries)))
        version = f"{_reported_version(compiler)}{BUILD_MARK}{digest[:8]}"
    toolchain = Toolchain(version, compiler, digest, _keep_runtime(cache, folder, version), stamps)
    toolchain.require_unchanged()
    return toolchain


def keep_installed_runtime(cache: Cache) -> KeptRuntime:
    """Copies the installed runtime into the cache, where it outlives an upgrade."""
    require((RUNTIME_PACKAGE,), "Running")
    return _keep_runtime(cache, runtime_tool(RUN_TOOL, None).parents[2], str(installed_version(RUNTIME_PACKAGE)))


def make_executable(runtime: KeptRuntime) -> KeptRuntime:
    """Makes the runtime's tools executable, since a blob has no mode."""
    for tool in (runtime.folder / TOOLS_FOLDER).glob("*"):
        if not os.access(tool, os.X_OK):
            tool.chmod(0o755)
    return runtime


def _keep_runtime(cache: Cache, folder: Path, version: str) -> KeptRuntime:
    files = {f"{BINDINGS_FOLDER}/{name}": path for name, path in _bindings_in(folder).items()}
    tools = {name: path for name in (RUN_TOOL, BENCHMARK_TOOL) if (path := _first(folder, TOOL_PLACES, name))}
    files |= {f"{TOOLS_FOLDER}/{name}": path for name, path in tools.items()}
    hashes = {name: hash_file(path) for name, path in files.items()}

    def copy(target: Path) -> None:
        cache.copy_in(files, target)
        with cache.writing():
            # So that a process with these bindings on its path knows their version.
            about = target / BINDINGS_FOLDER / "iree_base_runtime-0.dist-info" / "METADATA"
            about.parent.mkdir(parents=True)
            about.write_text(f"Metadata-Version: 2.1\nName: {RUNTIME_PACKAGE}\nVersion: {version}\n")
        if not all(has_hash(target / name, digest) for name, digest in hashes.items()):
            raise RequestError(f"{folder} changed while it was read. Run again once the build has finished.")

    entry = cache.get(RUNTIME, {"files": hashes, "version": version}, copy)
    runtime = KeptRuntime(entry.folder, version, hash_value(hashes))
    if not runtime.bindings and RUN_TOOL not in tools:
        raise RequestError(
            f"--iree {folder} has no runtime: no tools/{RUN_TOOL}, and no bindings for this Python. "
            f"Build the targets {RUN_TOOL} and {BENCHMARK_TOOL}."
        )
    return make_executable(runtime)


def _bindings_in(folder: Path) -> dict[str, Path]:
    """The files of the Python bindings. A build's are links into its sources, among CMake's own files."""
    marker = _first(folder, BINDING_PLACES, "iree/runtime/__init__.py")
    if not marker:
        return {}
    root = marker.parents[2]
    found = [
        Path(parent, name)
        for part in BINDING_PARTS
        for parent, _, names in os.walk(root / part, followlinks=True)
        for name in names
        if re.search(r"\.(py|so[.\d]*)$", name)
    ]
    return {path.relative_to(root).as_posix(): path for path in sorted(found) if path.is_file()}


def _first(folder: Path, places: tuple[str, ...], name: str) -> Path | None:
    return next((path for place in places if (path := folder / place / name).is_file()), None)


def _version_in(folder: Path, package: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=package, path=[str(folder)])), None)


def _reported_version(compiler: Path) -> str:
    """The version that a compiler prints, or 0 for a developer's build, which knows none."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [compiler, "--version"], capture_output=True, stdin=subprocess.DEVNULL, timeout=VERSION_SECONDS
        )
        if match := re.search(rb"compiler version (\d+\.\d+\.\d+\w*)", done.stdout):
            return match[1].decode()
    return "0"
