"""Looks for inputs on which a model's outputs differ widely, so that a fault has something to spoil."""

import logging
from collections.abc import Callable, Iterator

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.measure.distance import ordinary
from sharkbench.workloads.boundary import to_arrays
from sharkbench.workloads.variations import FACTORS, in_runs, rescaled
from sharkbench.workloads.workload import Entry

CANDIDATES, PICKED = 24, 6
# So many values of each output are compared.
SKETCH_SIZE = 4096
log = logging.getLogger(__name__)

Candidates = Callable[[Entry], Iterator[Arrays]]


def ordinary_inputs(entry: Entry) -> Iterator[Arrays]:
    for seed in range(CANDIDATES):
        drawn = entry.drawn(seed)
        yield in_runs(drawn, seed) if seed % 4 else drawn


def extreme_inputs(entry: Entry) -> Iterator[Arrays]:
    if any(array.dtype.kind == "f" for array in entry.example.values()):
        yield from (rescaled(entry.drawn(CANDIDATES + seed), seed) for seed in range(2 * len(FACTORS)))


def most_different(entry: Entry, known: list[Arrays], candidates: Candidates) -> Iterator[Arrays]:
    """Farthest-point sampling: each is the one whose outputs are furthest from all so far, beginning with `known`."""
    found = []
    for inputs in candidates(entry):
        try:
            outputs = to_arrays(entry.judged(inputs))
        except Exception:
            log.debug("the model refuses a variation of its inputs", exc_info=True)
            continue
        if all(name in outputs and outputs[name].shape == array.shape for name, array in known[0].items()):
            found.append((inputs, _sketch({name: outputs[name] for name in known[0]})))
    sketches = [*map(_sketch, known), *(sketch for _, sketch in found)]
    # Each output counts alike, whatever its scale.
    gaps = sum((_gaps(np.stack([each[name] for each in sketches])) for name in known[0]), np.zeros(()))
    chosen = list(range(len(known)))
    while (nearest := gaps[chosen].min(axis=0)).max() > 0:
        chosen.append(int(nearest.argmax()))
        yield found[chosen[-1] - len(known)][0]


def _sketch(outputs: Arrays) -> Arrays:
    def one(array: np.ndarray) -> np.ndarray:
        places = np.random.default_rng(0).choice(array.size, min(array.size, SKETCH_SIZE), replace=False)
        values = array.reshape(-1)[places].real.astype(np.float64)
        return np.where(ordinary(values), values, 0)

    return {name: one(array) for name, array in outputs.items()}


def _gaps(rows: np.ndarray) -> np.ndarray:
    gaps = np.array([np.linalg.norm(rows - row, axis=1) for row in rows])
    return gaps / (gaps.max() or 1)
