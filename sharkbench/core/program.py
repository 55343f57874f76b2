"""A Program: MLIR as text, its plain weights apart from it, and the Signature."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sharkbench.core.archive import WEIGHTS_FILE, read_archive, write_archive
from sharkbench.core.signature import Signature
from sharkbench.files.documents import read_document, write_document

FORMAT_VERSION = 2
MLIR_FILE = "program.mlir"
DOCUMENT_FILE = "program.json"
# A function with this attribute has no float64 op that IREE lacks, and so need not be demoted.
KEEPS_FLOAT64, NO_DEMOTION = "sharkbench.keeps_float64", "--iree-input-demote-f64-to-f32=false"
FLOAT64_NOTE = "The model computes partly in float64, which IREE turns into fp32 here. Make it work in fp32."


def float64_notes(folder: Path, flags: Collection[str]) -> list[str]:
    """For wrong numbers from the Program in `folder`, which may then be no fault of the compiler's."""
    return [FLOAT64_NOTE] * (NO_DEMOTION not in flags and "],f64>" in (folder / MLIR_FILE).read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Program:
    """The same for every target. `rewrites` counts how often each rewrite applied.

    `parameters` names the operands of its ops, so that an error can name a setting. One that `is_verbatim` goes to
    the compiler as it is, with no kernel bound. It needs its `flags` on any target.
    """

    mlir: str
    weights: Mapping[str, np.ndarray]
    signature: Signature
    recipe: str
    rewrites: dict[str, int]
    parameters: dict[str, list[str]] = field(default_factory=dict)
    is_verbatim: bool = False
    flags: tuple[str, ...] = ()

    def save(self, folder: Path) -> None:
        (folder / MLIR_FILE).write_text(self.mlir, encoding="utf-8")
        write_archive(folder / WEIGHTS_FILE, self.weights)
        content = {name: getattr(self, name) for name in ("recipe", "rewrites", "parameters", "is_verbatim", "flags")}
        write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, {"signature": self.signature.to_json(), **content})

    @classmethod
    def open(cls, folder: Path, with_weights: bool = True) -> "Program":
        return read_document(
            folder / DOCUMENT_FILE,
            FORMAT_VERSION,
            lambda data: cls(
                (folder / MLIR_FILE).read_text(encoding="utf-8"),
                read_archive(folder / WEIGHTS_FILE) if with_weights else {},
                Signature.from_json(data["signature"]),
                data["recipe"],
                data["rewrites"],
                data.get("parameters", {}),
                data.get("is_verbatim", False),
                tuple(data.get("flags", ())),
            ),
        )
