"""The inference pipeline of a forward pass: preprocesses texts, images and recordings, batches, and postprocesses."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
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
from sharkbench.processing.postprocessing.labels import entailment_outputs, judges_entailment
from sharkbench.processing.preparation import Prepare, kind_of, preparer

PHASES = ("prepare", "model", "postprocess")
MAX_COMPARED_ITEMS, MAX_WARNINGS = 1000, 5
# So many texts at a time are sorted by length. Images and recordings are large, and go a batch at a time.
SORTED_TEXTS = 2048
log = logging.getLogger(__name__)


class Answers(list[dict[str, Any]]):
    """One for each item, in the caller's order."""

    def __init__(self, predictions: list[Prediction], timing_ms: dict[str, float]) -> None:
        super().__init__(prediction.answer for prediction in predictions)
        self.timing_ms, self._predictions = timing_ms, predictions

    @cached_property
    def similarities(self) -> np.ndarray | None:
        """The cosines of embeddings, each with each."""
        embeddings = [each.embedding for each in self._predictions if each.embedding is not None]
        directions = unit(np.array(embeddings)) if 0 < len(embeddings) <= MAX_COMPARED_ITEMS else None
        return None if directions is None else directions @ directions.T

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
        self._preparers: dict[str, Prepare] = {}
        if None in self._entry_names or ARRAYS_ONLY in context.processing:
            raise self._takes_arrays()

    def answer(self, call: Call, items: list[Item], options: PostprocessOptions, warns: bool = True) -> Answers:
        if self._context.task not in POSTPROCESSORS:
            raise self._takes_arrays()
        require_kinds(items, list(map(str, self._entry_names)))
        timing = dict.fromkeys(PHASES, 0.0)
        predictions: dict[int, Prediction] = {}
        warnings: list[str] = []
        for kind in dict.fromkeys(item.kind for item in items):
            numbers = [number for number, item in enumerate(items) if item.kind == kind]
            size = SORTED_TEXTS if kind == TEXT else rows_at_once(self._entries[self._entry_names[kind]])
            for group in in_groups(numbers, size):
                with _timed(timing, "prepare"):
                    pieces = {number: self.pieces(items[number], options) for number in group}
                for number, own in pieces.items():
                    subject = f"text {number + 1}" if kind == TEXT else items[number].name
                    warnings += [f"{subject} {each.facts['warning']}" for each in own if "warning" in each.facts][:1]
                for number, own in self.run(call, kind, pieces, timing):
                    with _timed(timing, "postprocess"):
                        predictions[number] = self._postprocess(items[number], own, options)
        more = [f"and so are {len(warnings) - MAX_WARNINGS} more"] * (len(warnings) > MAX_WARNINGS)
        if (
            not options.candidate_labels
            and any(each.pair is None for each in items)
            and judges_entailment(self._context)
        ):
            more.append("this model judges entailment, so give it a --pair, or a text with each --candidate-label")
        for warning in (warnings[:MAX_WARNINGS] + more) * warns:
            log.warning("%s", warning)
        return Answers([predictions[number] for number in range(len(items))], timing)

    def pieces(self, item: Item, options: PostprocessOptions) -> list[Piece]:
        if item.kind not in self._preparers:
            require_kinds([item], list(map(str, self._entry_names)))
            self._preparers[item.kind] = preparer(self._context, self._entries[self._entry_names[item.kind]])
        prepare = self._preparers[item.kind]
        if not options.candidate_labels:
            return prepare(item)
        entailment_outputs(self._context)
        if item.pair is not None:
            raise RequestError("--candidate-label makes a pair of each text by itself. Give single texts with it.")
        return [prepare(replace(item, pair=hypothesis))[0] for hypothesis in options.hypotheses]

    def calls(self, kind: str, pieces: list[Piece]) -> Iterator[tuple[list[Piece], str, Arrays]]:
        """Each batch, with its entry point and its inputs."""
        entry = self._entries[name := self._entry_names[kind]]
        return ((batch, name, stacked(batch, entry)) for batch in batches_of(pieces, entry))

    def run(
        self, call: Call, kind: str, pieces: dict[int, list[Piece]], timing: dict[str, float] | None = None
    ) -> Iterator[tuple[int, list[Piece]]]:
        """Gives each item as soon as its pieces have their outputs, and then lets go of those."""
        owners = {id(piece): number for number, own in pieces.items() for piece in own}
        left, timing = Counter(owners.values()), timing or dict.fromkeys(PHASES, 0.0)
        calls = self.calls(kind, [piece for own in pieces.values() for piece in own])
        while left:
            with _timed(timing, "prepare"):
                batch, name, inputs = next(calls)
            with _timed(timing, "model"):
                outputs = call(name, inputs)
            for row, piece in enumerate(batch):
                number = owners[id(piece)]
                own = {name: array[row] for name, array in outputs.items() if array.shape[:1] > (row,)}
                left[number] -= 1
                # An engine may overwrite its outputs at the next call.
                piece.outputs = {name: array.copy() for name, array in own.items()} if left[number] else own
                if not left[number]:
                    del left[number]
                    yield number, pieces[number]
                    for done in pieces[number]:
                        done.outputs = {}

    def _postprocess(self, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
        prediction = POSTPROCESSORS[self._context.task][0](self._context, item, pieces, options)
        if item.kind == TEXT:
            prediction.answer.update({name: pieces[0].facts[name] for name in ("token_count", "cut_tokens")})
        return prediction

    def _takes_arrays(self) -> RequestError:
        subject = "this model" if ARRAYS_ONLY in self._context.processing else self._context.task or "your own module"
        return RequestError(
            f"An Artifact of {subject} takes arrays, not texts or files. "
            "Give them with --inputs FILE.npz, or call module(name=array)."
        )


@contextmanager
def _timed(timing: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    timing[phase] += (time.perf_counter() - started) * 1e3
