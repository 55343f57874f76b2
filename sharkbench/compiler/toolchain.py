"""The installed IREE compiler, known by its binary's hash."""

import re
import signal
import subprocess
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sharkbench.core.errors import StageError, missing_package
from sharkbench.core.files import hash_file
from sharkbench.core.versions import installed_version

COMPILER_PACKAGE = "iree-base-compiler"
MAX_MESSAGE_LINES = 4


@dataclass(frozen=True)
class Toolchain:
    version: str
    executable: Path
    sha256: str

    def describe(self) -> dict[str, str]:
        return {"name": "iree", "version": self.version, "sha256": self.sha256}

    def run(self, arguments: list[str], mlir: str) -> str:
        """Runs the compiler on MLIR text, and returns what it prints."""
        done = subprocess.run([self.executable, "-", *arguments], input=mlir.encode(), capture_output=True)
        if done.returncode == 0:
            return done.stdout.decode(errors="replace")
        log = done.stderr.decode(errors="replace")
        lines = [line for line in log.splitlines() if line.strip()]
        errors = [re.sub(r"^<\w+>:[\d:]+ ", "", line) for line in lines if "error:" in line]
        message = "\n".join(line[:400] for line in (errors or lines)[:MAX_MESSAGE_LINES])
        if done.returncode < 0:
            raise StageError("compile", f"iree-compile was ended by {signal.Signals(-done.returncode).name}\n{message}")
        raise StageError("compile", message, lasting=bool(errors) and not re.search("No space left|[Mm]emory", log))


@cache
def installed_toolchain() -> Toolchain:
    version = installed_version(COMPILER_PACKAGE)
    spec = find_spec("iree.compiler") if version else None
    if version is None or spec is None or not spec.submodule_search_locations:
        raise missing_package(COMPILER_PACKAGE, "Compiling")
    binaries = Path(spec.submodule_search_locations[0]) / "_mlir_libs"
    library = next(binaries.glob("*IREECompiler.*"))
    return Toolchain(version, binaries / "iree-compile", hash_file(library))
