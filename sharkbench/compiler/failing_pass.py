"""Compiles once more, to learn which pass fails. IREE does not say so unasked."""

import re
import subprocess
import tempfile
from pathlib import Path

from sharkbench.compiler.toolchain import Toolchain

AFTER_FAILURE = ("--mlir-print-ir-after-failure", "--mlir-elide-resource-strings-if-larger=16")
# A crash prints no dump, so each pass is announced as it begins and ends.
ANNOUNCING = ("--mlir-disable-threading", "--log-actions-to=-")
FAILED = re.compile(rb"// -----// IR Dump After (\S+) Failed(?:: | \()([\w-]+)")
ANNOUNCED = re.compile(rb"\[thread [^\]]*\] (?:begins .{0,40}`pass-execution` running `([^`]+)`|completed `pass-exe)")


def failing_pass(toolchain: Toolchain, flags: list[str], source: Path, crashes: bool) -> str | None:
    """The innermost one. It is None where the failure is in no pass, as when the input cannot be read."""
    more = [flag for flag in (ANNOUNCING if crashes else AFTER_FAILURE) if flag not in flags]
    running: list[bytes] = []
    with tempfile.TemporaryDirectory() as scratch, source.open("rb") as text:
        command = [str(toolchain.executable), "-", *flags, *more, "-o", f"{scratch}/module.vmfb"]
        with subprocess.Popen(command, stdin=text, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            for line in process.stdout or ():
                if match := FAILED.match(line):
                    process.kill()
                    return f"{_short(match[1])} (--{match[2].decode()})"
                if match := ANNOUNCED.match(line):
                    running = [*running, match[1]] if match[1] else running[:-1]
    return _short(running[-1]) if running and process.returncode else None


def _short(name: bytes) -> str:
    return name.decode(errors="replace").rpartition("::")[2]
