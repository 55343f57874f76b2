"""A reproducer may be a stranger's, so its compiler flags are vetted."""

import re
from collections.abc import Iterable
from pathlib import Path

from sharkbench.core.manifest import MANIFEST_FILE, Manifest
from sharkbench.errors import RequestError
from sharkbench.reproducers.document import Reproducer

# A compiler flag that could start a program, load a library or write a file; or what is no flag at all.
NAMES_A_FILE = re.compile(r"linker|plugin|librar|path|dir\b|(?<!pro)file|dump|reproducer|/|^(?!--\w\w)")


def refuse_file_flags_in(folder: Path) -> None:
    reproducer = Reproducer.open(folder)
    flags = [*reproducer.flags, *reproducer.case.iree_flags]
    if (folder / MANIFEST_FILE).is_file():
        manifest = Manifest.open(folder)
        flags += [*manifest.flags, *manifest.case.iree_flags, *manifest.program_flags]
    refuse_file_flags(flags)


def refuse_file_flags(flags: Iterable[str]) -> None:
    if flag := next(filter(NAMES_A_FILE.search, flags), None):
        raise RequestError(
            f"That needs the compiler flag {flag}, which can run a program or write a file. "
            "To allow it, add --trust-remote-code."
        )
