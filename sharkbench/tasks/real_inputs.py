"""Makes inputs of the user's texts, images and recordings, just as `run` prepares them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from sharkbench.core.case import MAXIMA, Case
from sharkbench.core.signature import Arrays, EntryPoint, TensorSpec
from sharkbench.core.tasks import AUDIO, MAIN_INPUTS, TEXT
from sharkbench.errors import RequestError
from sharkbench.processing.items import Item, gather, require_kinds
from sharkbench.processing.pieces import Piece, in_groups, stacked
from sharkbench.processing.preparation import Context, preparer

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
        entry, kind = EntryPoint(tuple(specs.values()), ()), items[0].kind
        prepare, most = preparer(context, entry), (batch_size or MAX_DEFAULT_BATCH) * MAX_BATCHES
        pieces: list[Piece] = []
        left = iter(items)
        while len(pieces) < most and (item := next(left, None)):
            pieces += prepare(item)
        warnings = [piece.facts["warning"] for piece in pieces[:most] if "warning" in piece.facts]
        more = f" So are {len(warnings) - 1} more." * (len(warnings) > 1)
        notes = [f"Of the real {kind}, one {warnings[0]}{more}"] if warnings else []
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


def real_prompt(case: Case, context: Context, main: TensorSpec, limit: int | None) -> tuple[Arrays, list[str]]:
    """One batch for a model that generates, and notes. `limit` is the model's, in tokens."""
    kind = MAIN_INPUTS[main.name]
    items, most = items_of(case, [kind])[kind], case.batch_size or MAX_DEFAULT_BATCH
    rows = list(islice(_prompt_rows(items, context, main, limit), most + 1))
    notes = [f"Of the real {kind}, only the first {most} rows are used."] * (len(rows) > most)
    rows = [rows[number % len(rows)] for number in range(case.batch_size or min(len(rows), most))]
    if kind == AUDIO:
        return {main.name: np.stack(rows)}, notes
    from sharkbench.processing.text import padded

    longest, room = max(map(len, rows)), case.prompt_len or case.seq_len
    if room and longest > room:
        raise RequestError(f"A {TEXT} has {longest} tokens, and --prompt-len is {room}. Raise it, or leave it out.")
    margins = (0, 0), (0, (room or longest) - longest)
    return {name: np.pad(array, margins) for name, array in padded([row.tolist() for row in rows]).items()}, notes


def _prompt_rows(items: list[Item], context: Context, main: TensorSpec, limit: int | None) -> Iterator[np.ndarray]:
    if items[0].kind == AUDIO:
        from sharkbench.processing.audio import Ear

        ear = Ear(context.folder, *main.shape[1:])
        yield from (window for item in items for window in ear.windows(ear.read(item.value)))
        return
    from sharkbench.processing.text import Tokenizer

    tokenizer = Tokenizer(context.folder)
    for item in items:
        if not (tokens := tokenizer.encode_prompt(item.value, True, limit or MAXIMA["prompt_len"])):
            raise RequestError(f"The text {item.value[:40]!r} gives no tokens. Give one with words in it.")
        yield np.array(tokens)
