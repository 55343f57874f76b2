"""What preprocessing and postprocessing know about a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sharkbench.processing.files import read_settings
from sharkbench.processing.resolved import Resolved

# In `processing`, for a model whose inputs no processor of ours makes.
ARRAYS_ONLY = "arrays_only"


@dataclass(frozen=True)
class Context:
    """`folder` holds the processor's files, and `processing` is the Signature's."""

    folder: Path
    task: str
    processing: Mapping[str, Any]

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_settings(self.folder, "config.json")

    @cached_property
    def resolved(self) -> Resolved:
        return Resolved.open(self.folder)

    @property
    def label_count(self) -> int:
        return len(self.processing.get("labels") or self.config.get("id2label") or range(2))

    def label(self, index: int) -> str:
        if labels := self.processing.get("labels"):
            return labels[index]
        return str((self.config.get("id2label") or {}).get(str(index), f"LABEL_{index}"))
