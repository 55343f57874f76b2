"""Makes inputs of the user's texts, images and recordings, just as `run` prepares them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from sharkbench.core.case import Case
from sharkbench.core.signature import Arrays, EntryPoint, TensorSpec
from sharkbench.core.tasks import QUESTION_ANSWERING
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item, gather, require_kinds
from sharkbench.processing.pieces import Piece, in_groups, stacked
from sharkbench.processing.preparation import preparer

# Unless --batch-size says otherwise, the rows make one batch of at most so many. So many batches are checked.
MAX_DEFAULT_BATCH, MAX_BATCHES = 32, 4


def items_of(case: Case, kinds: Collection[str]) -> dict[str, list[Item]]:
    items = gather(case.items)
    require_kinds(items, kinds)
    return {kind: own for kind in kinds if (own := [item for item in items if item.kind == kind])}


@dataclass(frozen=True)
class Rows:
    """The first rows that some items of one kind give."""

    pieces: list[Piece]
    entry: EntryPoint
    notes: list[str]

    @classmethod
    def of(cls, items: list[Item], context: Context, specs: dict[str, TensorSpec], batch_size: int | None) -> "Rows":
        if context.task == QUESTION_ANSWERING:  # Its check needs no question.
            context = replace(context, task="")
        entry, kind = EntryPoint(tuple(specs.values()), ()), items[0].kind
        prepare, most = preparer(context, entry), (batch_size or MAX_DEFAULT_BATCH) * MAX_BATCHES
        pieces: list[Piece] = []
        left = iter(items)
        while len(pieces) < most and (item := next(left, None)):
            pieces += prepare(item)
        warnings = [piece.facts["warning"] for piece in pieces[:most] if "warning" in piece.facts]
        which = f"{len(warnings)} are changed to fit. The first" if warnings[1:] else "one"
        notes = [f"Of the real {kind}, {which} {warnings[0]}"] if warnings else []
        if len(pieces) > most or next(left, None):
            notes.append(f"Of the real {kind}, the first {batch_size} rows are timed, and the first {most} checked.")
        elif batch_size and len(pieces) > batch_size:
            notes.append(f"Of the real {kind}, the first {batch_size} rows are timed, and all {len(pieces)} checked.")
        return cls(pieces[:most], entry, notes)

    @property
    def extent(self) -> list[int]:
        """The least shape of a row that holds them all."""
        main = self.entry.inputs[0]
        name = "attention_mask" if main.name == "input_values" and len(main.shape) == 2 else main.name
        return np.max([piece.inputs[name].shape for piece in self.pieces], axis=0).tolist()

    def batches(self, others: Arrays) -> list[Arrays]:
        """`others` has what no file gives, such as the patches to hide."""
        own = tuple(spec for spec in self.entry.inputs if spec.name in self.pieces[0].inputs)
        entry = replace(self.entry, inputs=own)
        return [others | stacked(group, entry) for group in in_groups(self.pieces, own[0].shape[0])]
