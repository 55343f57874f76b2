"""What an item is turned into: rows of an entry point's inputs, which are padded and batched to fit it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sharkbench.core.signature import BATCH, LENGTH, Arrays, EntryPoint
from sharkbench.core.tasks import MAIN_INPUTS, TEXT
from sharkbench.errors import RequestError

# A dynamic Artifact would take far more at once, for no gain in speed.
MAX_DYNAMIC_ROWS = 16
# Of texts: a batch's activations stay in the caches, and its padding costs no more than a call of its own would.
MAX_TOKENS, MAX_PADDING = 1024, 16
# Of images and recordings: about one photo, or a minute.
MAX_DYNAMIC_VALUES = 3_000_000
ANY_SIZE = "Compile with no sizes, so that each item keeps its own."


@dataclass
class Piece:
    """One row, without the batch's axis. Where it is smaller than an input, `fill` or zero pads it.

    `facts` is what the answer needs to know of the preparation. `outputs` is this row of the model's.
    """

    inputs: Arrays
    facts: dict[str, Any] = field(default_factory=dict)
    fill: dict[str, int] = field(default_factory=dict)
    pads_left: bool = False
    outputs: Arrays = field(default_factory=dict)


def rows_at_once(entry: EntryPoint) -> int:
    low, high = entry.ranges.get(BATCH) or (entry.inputs[0].shape[0],) * 2
    return max(low, min(high, MAX_DYNAMIC_ROWS))


def batches_of(pieces: list[Piece], entry: EntryPoint) -> Iterator[list[Piece]]:
    """Only a text's padding leaves its answer as it is, so other pieces go with those of their own size."""
    name, most = entry.inputs[0].name, rows_at_once(entry)
    if MAIN_INPUTS[name] == TEXT and LENGTH in entry.ranges:
        yield from _by_length(pieces, name, *(entry.ranges.get(BATCH) or (most, most)))
        return
    if MAIN_INPUTS[name] == TEXT or entry.ranges.keys() <= {BATCH}:
        yield from in_groups(pieces, most)
        return
    by_shape = defaultdict(list)
    for piece in pieces:
        by_shape[piece.inputs[name].shape].append(piece)
    for shape, alike in by_shape.items():
        rows = entry.nearest_shape({BATCH: MAX_DYNAMIC_VALUES // math.prod(shape)})[0]
        yield from in_groups(alike, min(rows, most))


def _by_length(pieces: list[Piece], name: str, least: int, most: int) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    longest = padding = 0
    for piece in sorted(pieces, key=lambda piece: -len(piece.inputs[name])):
        padding += longest - len(piece.inputs[name])
        is_full = len(batch) == most or padding > MAX_PADDING or (len(batch) + 1) * longest > MAX_TOKENS
        if len(batch) >= least and is_full:
            yield batch
            batch = []
        if not batch:
            longest, padding = len(piece.inputs[name]), 0
        batch.append(piece)
    if batch:
        yield batch


def stacked(pieces: list[Piece], entry: EntryPoint) -> Arrays:
    """One call's inputs. Rows that are missing repeat the others."""
    main = entry.inputs[0]
    needed = (len(pieces), *np.max([piece.inputs[main.name].shape for piece in pieces], axis=0).tolist())
    sizes = entry.nearest_sizes({symbol: needed[axis] for axis, symbol in main.axes.items()})
    batch = {}
    for spec in entry.inputs:
        if spec.name not in pieces[0].inputs:
            raise RequestError(f"This model also takes {spec.name}, which no file gives. Use --inputs FILE.npz.")
        batch[spec.name] = np.full(spec.shape_at(sizes), pieces[0].fill.get(spec.name, 0), spec.dtype)
        for number, row in enumerate(batch[spec.name]):
            values = pieces[number % len(pieces)].inputs[spec.name]
            row[slice(-len(values), None) if pieces[0].pads_left else tuple(map(slice, values.shape))] = values
    return batch


def in_groups(values: list[Any], size: int) -> Iterator[list[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))
