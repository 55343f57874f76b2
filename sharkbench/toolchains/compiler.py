"""One IREE compiler with its own runtime, known by its binaries' hashes."""

import re
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sharkbench.errors import NO_OUTPUT, MachineError, StageError, missing_package
from sharkbench.errors.symptom import crash_summary
from sharkbench.files import hash_file
from sharkbench.machine.packages import installed_version
from sharkbench.toolchains.runtime import KeptRuntime

COMPILER_PACKAGE = "iree-base-compiler"
MAX_MESSAGE_LINES = 4
SILENCE = "It printed nothing."
WATCH_SECONDS = 0.05
# The module is the same. Threads that have no core of their own only cost time.
ONE_THREAD = "--mlir-disable-threading"
Stamp = tuple[Path, int, int]


class ToolchainChanged(MachineError):
    """Results from two compilers must not pass for those of one."""


@dataclass(frozen=True)
class Compiled:
    printed: str
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Toolchain:
    """The installed one has no kept `runtime`. `stamps` are of binaries that someone may overwrite."""

    version: str
    executable: Path
    sha256: str
    runtime: KeptRuntime | None = None
    stamps: tuple[Stamp, ...] = ()
    is_threaded: bool = True

    def describe(self) -> dict[str, str]:
        return {"name": "iree", "version": self.version, "sha256": self.sha256}

    def run(self, arguments: list[str], mlir: str) -> str:
        """Runs the compiler on MLIR text, and returns what it prints."""
        return self.measure(arguments, mlir).printed

    def compile_to(self, module: Path, flags: list[str], mlir: str) -> Compiled:
        done = self.measure([*flags, "-o", str(module)], mlir)
        if not module.is_file() or not module.stat().st_size:
            raise no_module()
        return done

    def measure(self, arguments: list[str], mlir: str) -> Compiled:
        if not self.is_threaded and not any(each.startswith(ONE_THREAD) for each in arguments):
            arguments = [*arguments, ONE_THREAD]
        started = time.perf_counter()
        try:
            status, printed, log, peak = _watched([str(self.executable), "-", *arguments], mlir)
        finally:
            self.require_unchanged()
        if status:
            raise _failure(status, log)
        return Compiled(printed, time.perf_counter() - started, peak)

    def require_unchanged(self) -> None:
        if changed := [stamp[0] for stamp in self.stamps if stamp_of(stamp[0]) != stamp]:
            raise ToolchainChanged(f"{changed[0]} changed during the run. Run again once the build has finished.")


def stamp_of(path: Path) -> Stamp:
    with suppress(OSError):
        return path, (found := path.stat()).st_mtime_ns, found.st_size
    return path, 0, 0


@cache
def installed_toolchain() -> Toolchain:
    version = installed_version(COMPILER_PACKAGE)
    spec = find_spec("iree.compiler") if version else None
    if version is None or spec is None or not spec.submodule_search_locations:
        raise missing_package(COMPILER_PACKAGE, "Compiling")
    binaries = Path(spec.submodule_search_locations[0]) / "_mlir_libs"
    library = next(binaries.glob("*IREECompiler.*"))
    return Toolchain(version, binaries / "iree-compile", hash_file(library))


def _watched(command: list[str], text: str) -> tuple[int, str, str, int]:
    """Its exit status, what it printed, its log and its peak memory."""
    peak, earlier = 0, max(_greatest_kb())
    with tempfile.TemporaryFile() as source:
        source.write(text.encode())
        source.seek(0)
        with subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    printed, log = process.communicate(timeout=WATCH_SECONDS)
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]))
    # The kernel's own count is exact and sees through a wrapper script, but it starts at this process's size.
    if (counted := _greatest_kb()[1]) > earlier * 1.1:
        peak = counted
    return process.returncode, printed.decode(errors="replace"), log.decode(errors="replace"), peak * 1024


def _greatest_kb() -> list[int]:
    """Of this process, and of its largest child so far."""
    import resource  # Windows lacks it, and must get as far as being told to use WSL.

    return [resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def error_in(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()]
    errors = [re.sub(r"^<\w+>:[\d:]+ ", "", line) for line in lines if "error:" in line]
    return "\n".join(line[:400] for line in (errors or lines)[:MAX_MESSAGE_LINES])


def no_module() -> StageError:
    return StageError("compile", "iree-compile reported success and wrote no module.", ending=NO_OUTPUT)


def _failure(status: int, log: str) -> StageError:
    """It always has a log, or a worker would put its own traceback there."""
    message = error_in(log)
    if status < 0:
        name = signal.Signals(-status).name
        lines = [f"iree-compile was ended by {name}", *(line[:400] for line in crash_summary(log)[:MAX_MESSAGE_LINES])]
        return StageError("compile", "\n".join(lines), log=log or SILENCE, ending=name)
    lasting = "error:" in log and not re.search("[Mm]emory", log)
    return StageError("compile", message or f"iree-compile exited with status {status}.", lasting, log or SILENCE)
