"""Compiles once more, to learn which pass fails. IREE does not say so unasked."""

import re
import subprocess
import tempfile
from pathlib import Path

from sharkbench.toolchains.compiler import Toolchain

AFTER_FAILURE = ("--mlir-print-ir-after-failure", "--mlir-elide-resource-strings-if-larger=16")
# A crash prints no dump. MLIR's crash recovery names the pass, but is several times as slow.
RECOVERING = (
    "--mlir-disable-threading",
    "--mlir-pass-pipeline-crash-reproducer={scratch}/crash.mlir",
    "--mlir-pass-pipeline-local-reproducer",
)
FAILED = re.compile(r"// -----// IR Dump After (\S+) Failed(?:: | \()([\w-]+)")
CRASHED = re.compile(r"Pipeline failed while executing `([^`]+)`")


def failing_pass(toolchain: Toolchain, flags: list[str], source: Path, crashes: bool) -> str | None:
    """The innermost one. It is None where the failure is in no pass, as when the input cannot be read."""
    with tempfile.TemporaryDirectory() as scratch, source.open("rb") as text:
        more = [
            flag.format(scratch=scratch) for flag in (RECOVERING if crashes else AFTER_FAILURE) if flag not in flags
        ]
        command = [str(toolchain.executable), "-", *flags, *more, "-o", f"{scratch}/module.vmfb"]
        with subprocess.Popen(command, stdin=text, stderr=subprocess.PIPE, errors="replace") as process:
            for line in process.stderr or ():
                if match := FAILED.match(line) or CRASHED.search(line):
                    process.kill()
                    return match[1].rpartition("::")[2] + "".join(f" (--{flag})" for flag in match.groups()[1:])
    return None
