"""An ONNX file as a source."""

from pathlib import Path

from sharkbench.core.case import Case
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Source
from sharkbench.sources.onnx import KIND, PACKAGES
from sharkbench.workloads.base import AnyWorkload


class OnnxFile(Source):
    """It has no identity until it is read, since only that tells which other files hold its weights."""

    kind, packages = KIND, PACKAGES

    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self.scratch = path.absolute(), scratch
        require(self.packages, f"Loading {path.name}")

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.onnx.loading import inspect_file

        return inspect_file(self.path, case, self.scratch)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.onnx.loading import load_file

        return load_file(self.path, case, self.scratch)
