"""What preprocessing and postprocessing know about a model."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sharkbench.processing.files import read_settings
from sharkbench.processing.pooling import Step, declared_steps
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

    @cached_property
    def steps(self) -> list[Step]:
        """An embedder's modules after its Transformer."""
        return declared_steps(self.folder)

    @property
    def label_count(self) -> int:
        return len(self.processing.get("labels") or self.config.get("id2label") or range(2))

    @property
    def is_multi_label(self) -> bool:
        return self.config.get("problem_type") == "multi_label_classification"

    def label(self, index: int) -> str:
        if labels := self.processing.get("labels"):
            return labels[index]
        return str((self.config.get("id2label") or {}).get(str(index), f"LABEL_{index}"))


@contextmanager
def context_in_scratch(
    files: Mapping[str, Path], task: str | None, processing: Mapping[str, Any], scratch: Path | None = None
) -> Iterator[Context]:
    """For a model whose processor's files are not yet in one folder."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for name, path in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).symlink_to(path.absolute())
        yield Context(Path(folder), task or "", processing)
