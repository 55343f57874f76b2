"""Tells a saved graph's kind, and serves a .pt2 or a TorchScript file as a source."""

import zipfile
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.files import hash_file
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Source
from sharkbench.workloads.base import AnyWorkload

# By kind, the end of the name of a file that its archive holds.
MARKS = {"pt2": ("/archive_format", "serialized_exported_program.json"), "torchscript": ("/constants.pkl",)}
SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".torchscript", ".jit", ".ptl", ".onnx")


def kind_of(path: Path) -> str | None:
    """An archive is known by what it holds, since TorchScript has no suffix of its own."""
    if not path.is_file():
        return None
    if path.suffix.lower() == ".onnx":
        return "onnx"
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return None
    return next((kind for kind, marks in MARKS.items() if any(name.endswith(marks) for name in names)), None)


def not_a_graph(path: Path) -> RequestError:
    if not path.exists():
        return RequestError(f"There is no file {path}. Check the path.")
    return RequestError(
        f"{path} is damaged, or holds weights without a graph, as torch.save writes. Save the model with "
        "torch.export.save or torch.jit.save, or build it in FILE.py:FUNCTION."
    )


class GraphFile(Source):
    kind: str

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self.kind = path.absolute(), kind
        require(self.packages, f"Loading {path.name}")
        self._identity = {"file": hash_file(path)}

    def identity(self) -> dict[str, Any]:
        return self._identity

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.graphs.loading import inspect_graph

        return inspect_graph(self.path, self.kind, case)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.graphs.loading import load_graph

        return load_graph(self.path, self.kind, case)
