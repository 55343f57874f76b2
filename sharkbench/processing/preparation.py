"""Finds what turns a kind of item into an entry point's inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sharkbench.core.signature import EntryPoint
from sharkbench.core.tasks import IMAGE, MAIN_INPUTS, TEXT
from sharkbench.processing.files import read_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.resolved import Resolved

Prepare = Callable[[Item], list[Piece]]


@dataclass(frozen=True)
class Context:
    """A model, as far as preparing and answering care. `processing` is the Signature's."""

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


def kind_of(entry: EntryPoint) -> str | None:
    return MAIN_INPUTS.get(entry.inputs[0].name) if entry.inputs else None


def preparer(context: Context, entry: EntryPoint) -> Prepare:
    """Each kind needs packages of its own, so it is imported only now."""
    if kind_of(entry) == TEXT:
        from sharkbench.processing.encoding import TextPreparer

        return TextPreparer(context, entry)
    if kind_of(entry) == IMAGE:
        from sharkbench.processing.pixels import ImagePreparer

        return ImagePreparer(context, entry)
    from sharkbench.processing.hearing import AudioPreparer

    return AudioPreparer(context, entry)
