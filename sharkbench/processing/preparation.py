"""Chooses the preprocessor that turns a kind of item into an entry point's inputs."""

from collections.abc import Callable

from sharkbench.core.signature import EntryPoint
from sharkbench.core.tasks import IMAGE, MAIN_INPUTS, TEXT
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece

Prepare = Callable[[Item], list[Piece]]


def kind_of(entry: EntryPoint) -> str | None:
    return MAIN_INPUTS.get(entry.inputs[0].name) if entry.inputs else None


def preparer(context: Context, entry: EntryPoint) -> Prepare:
    """Each kind needs packages of its own, so it is imported on first use."""
    if kind_of(entry) == TEXT:
        from sharkbench.processing.encoding import TextPreparer

        return TextPreparer(context, entry)
    if kind_of(entry) == IMAGE:
        from sharkbench.processing.pixels import ImagePreparer

        return ImagePreparer(context, entry)
    from sharkbench.processing.feature_extraction import AudioPreparer

    return AudioPreparer(context, entry)
