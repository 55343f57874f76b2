"""What `compile --engine ort` wrote, as `load` runs it: on the CPU, with numpy and ONNX Runtime alone."""

import os
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.manifest import Contents
from sharkbench.core.signature import Arrays, Call, Signature
from sharkbench.core.state import LOAD
from sharkbench.errors import RequestError, missing_package
from sharkbench.files.documents import read_document
from sharkbench.graphs.calls import call_of_graphs, graph_file, session_caller
from sharkbench.graphs.decoder import OrtDecoder
from sharkbench.graphs.options import CPU, disabled_optimisers, session_options
from sharkbench.graphs.step_layout import DOCUMENT_FILE, FORMAT_VERSION, holds_steps
from sharkbench.runtime.forking import delaying_forks, leave_to_parent

RUNTIME_PACKAGE = "onnxruntime"


@dataclass(frozen=True)
class GraphDocument(Contents):
    """What the folder says about itself, in the names of a manifest."""

    case: Case
    signature: Signature
    files: dict[str, dict[str, Any]]
    runtime_version: str
    sharkbench_version: str | None = None
    commits: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, folder: Path) -> "GraphDocument":
        def parse(data: dict[str, Any]) -> GraphDocument:
            if "case" not in data:
                raise RequestError(
                    f"{folder} holds bare ONNX files, which only ONNX Runtime itself opens. For a folder that "
                    "sharkbench runs too, write it again with: sharkbench compile MODEL --engine ort -o DIR"
                )
            return cls.from_json(data)

        return read_document(folder / DOCUMENT_FILE, FORMAT_VERSION, parse)


def holds_graphs(folder: Path) -> bool:
    return (folder / DOCUMENT_FILE).is_file()


class Graphs:
    def __init__(self, folder: Path, device: int | str | None, verify: bool) -> None:
        self._folder, self.document = folder.absolute(), GraphDocument.open(folder)
        if device is not None:
            raise RequestError("ONNX Runtime's files are loaded on the CPU. Leave out --device.")
        self.document.require_files(folder, list(self.document.files), compare_hashes=verify)
        self.shares_weights = not holds_steps(folder)

    def open(self, threads: int, sibling: "GraphSession | None") -> "GraphSession":
        """A session of ONNX Runtime serves several threads at once."""
        return sibling or GraphSession(self._folder, self.document, threads)

    def require_unchanged(self) -> None:
        """ONNX Runtime has read the files, or else mapped them, and tells no more."""


class GraphSession:
    def __init__(self, folder: Path, document: GraphDocument, threads: int) -> None:
        self.process, self._folder = os.getpid(), folder
        self._opened = partial(_opened, document, threads)
        leave_to_parent(self)
        _ = self.decoder if holds_steps(folder) else self._call

    @cached_property
    def decoder(self) -> OrtDecoder:
        return OrtDecoder(self._folder, self._opened)

    @cached_property
    def _call(self) -> Call:
        return call_of_graphs(
            self._folder, lambda name, entry: session_caller(self._opened(self._folder / graph_file(name)), entry)
        )

    def has(self, function: str) -> bool:
        return True

    def call(self, function: str, inputs: Arrays, *_: object) -> Arrays:
        is_kept = function == LOAD
        return self._call(function, {name: each.copy() for name, each in inputs.items()} if is_kept else inputs)


def _opened(document: GraphDocument, threads: int, graph: Path) -> Any:
    with delaying_forks():
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise missing_package(RUNTIME_PACKAGE, "This folder", f"=={document.runtime_version}") from error
        given = document.case.options_of("ort")
        options = session_options(given, threads, graph)
        return onnxruntime.InferenceSession(graph, options, [CPU], disabled_optimizers=disabled_optimisers(given))
