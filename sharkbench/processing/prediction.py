"""The inference pipeline of a forward pass: preprocesses texts, images and recordings, batches, and postprocesses."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sharkbench.core.signature import Arrays, Call, EntryPoint
from sharkbench.core.tasks import TEXT
from sharkbench.errors import RequestError
from sharkbench.processing.context import ARRAYS_ONLY, Context
from sharkbench.processing.items import Item, require_kinds
from sharkbench.processing.pieces import Piece, batches_of, in_groups, rows_at_once, stacked
from sharkbench.processing.postprocessing import POSTPROCESSORS
from sharkbench.processing.postprocessing.base import PostprocessOptions, Prediction
from sharkbench.processing.postprocessing.embeddings import unit
from sharkbench.processing.preparation import Prepare, kind_of, preparer

PHASES = ("prepare", "model", "postprocess")
MAX_COMPARED_ITEMS, MAX_WARNINGS = 1000, 5
log = logging.getLogger(__name__)


class Answers(list[dict[str, Any]]):
    """One for each item, in the caller's order. `similarities` holds the cosines of embeddings, each with each."""

    def __init__(self, predictions: list[Prediction], timing_ms: dict[str, float]) -> None:
        super().__init__(prediction.answer for prediction in predictions)
        self.timing_ms, self._predictions = timing_ms, predictions
        embeddings = [prediction.embedding for prediction in predictions if prediction.embedding is not None]
        directions = unit(np.array(embeddings)) if 0 < len(embeddings) <= MAX_COMPARED_ITEMS else None
        self.similarities = None if directions is None else directions @ directions.T

    def _arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name in self._predictions[0].arrays:
            values = [prediction.arrays[name] for prediction in self._predictions]
            is_ragged = name in self._predictions[0].ragged
            arrays |= {f"{name}_{n}": each for n, each in enumerate(values)} if is_ragged else {name: np.stack(values)}
        if any("token_count" in answer for answer in self):
            arrays["token_counts"] = np.array([answer.get("token_count", 0) for answer in self])
        return arrays


class Predictor:
    def __init__(self, entries: dict[str, EntryPoint], context: Context) -> None:
        self._entries, self._context = entries, context
        self._entry_names = {kind_of(entry): name for name, entry in entries.items()}
        if context.task not in POSTPROCESSORS or None in self._entry_names or ARRAYS_ONLY in context.processing:
            subject = "this model" if ARRAYS_ONLY in context.processing else context.task or "your own module"
            raise RequestError(
                f"An Artifact of {subject} takes arrays, not texts or files. "
                "Give them with --inputs FILE.npz, or call module(name=array)."
            )
        self._preparers: dict[str, Prepare] = {}

    def answer(self, call: Call, items: list[Item], options: PostprocessOptions) -> Answers:
        require_kinds(items, list(map(str, self._entry_names)))
        timing = dict.fromkeys(PHASES, 0.0)
        predictions: dict[int, Prediction] = {}
        warnings: list[str] = []
        for kind in dict.fromkeys(item.kind for item in items):
            name = self._entry_names[kind]
            entry = self._entries[name]
            if kind not in self._preparers:
                self._preparers[kind] = preparer(self._context, entry)
            numbers = [number for number, item in enumerate(items) if item.kind == kind]
            for group in in_groups(numbers, rows_at_once(entry)):
                with _timed(timing, "prepare"):
                    pieces = {number: self._preparers[kind](items[number]) for number in group}
                self._run(call, name, [piece for own in pieces.values() for piece in own], timing)
                with _timed(timing, "postprocess"):
                    predictions |= {
                        number: self._postprocess(items[number], own, options) for number, own in pieces.items()
                    }
                for number, (first, *_) in pieces.items():
                    subject = f"text {number + 1}" if kind == TEXT else items[number].name
                    warnings += [f"{subject} {first.facts['warning']}"] if "warning" in first.facts else []
        more = [f"and so are {len(warnings) - MAX_WARNINGS} more"] * (len(warnings) > MAX_WARNINGS)
        for warning in warnings[:MAX_WARNINGS] + more:
            log.warning("%s", warning)
        return Answers([predictions[number] for number in range(len(items))], timing)

    def _run(self, call: Call, name: str, pieces: list[Piece], timing: dict[str, float]) -> None:
        entry = self._entries[name]
        for batch in batches_of(pieces, entry):
            with _timed(timing, "prepare"):
                inputs = stacked(batch, entry)
            with _timed(timing, "model"):
                outputs = call(name, inputs)
            for row, piece in enumerate(batch):
                piece.outputs = {name: array[row] for name, array in outputs.items() if array.shape[:1] > (row,)}

    def _postprocess(self, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
        prediction = POSTPROCESSORS[self._context.task](self._context, item, pieces, options)
        if item.kind == TEXT:
            prediction.answer.update({name: pieces[0].facts[name] for name in ("token_count", "cut_tokens")})
        return prediction


@contextmanager
def _timed(timing: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    timing[phase] += (time.perf_counter() - started) * 1e3
