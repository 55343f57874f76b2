"""A copy of one toolchain's runtime, which outlives the folder that it came from."""

from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

BINDINGS_FOLDER, TOOLS_FOLDER = "python", "tools"
RUN_TOOL, BENCHMARK_TOOL = "iree-run-module", "iree-benchmark-module"


@dataclass(frozen=True)
class KeptRuntime:
    folder: Path
    version: str
    sha256: str

    @property
    def bindings(self) -> Path | None:
        """What to put on Python's path, if it has bindings that this Python can load."""
        libraries = self.folder / BINDINGS_FOLDER / "iree" / "_runtime_libs"
        fits = any((libraries / f"_runtime{suffix}").is_file() for suffix in EXTENSION_SUFFIXES)
        return self.folder / BINDINGS_FOLDER if fits else None


def runtime_tool(name: str, runtime: KeptRuntime | None) -> Path:
    """The path of a tool of this runtime, or with None of the installed one."""
    if runtime:
        return runtime.folder / TOOLS_FOLDER / name
    spec = find_spec("iree._runtime_libs")
    assert spec and spec.submodule_search_locations
    return Path(spec.submodule_search_locations[0]) / name
