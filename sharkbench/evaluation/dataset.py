"""Reads and checks every row once, before any long work. From then on they are streamed from a file of our own."""

import logging
import pickle
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from sharkbench.core.tasks import IMAGE, TEXT
from sharkbench.data.columns import Columns, Wanted, plain
from sharkbench.data.rows import Row, open_data
from sharkbench.data.sample import Sample, key_of
from sharkbench.errors import RequestError
from sharkbench.evaluation.metrics import Metric
from sharkbench.evaluation.request import Request
from sharkbench.evaluation.scorers import Embedder, Regressor, Scorer
from sharkbench.processing.items import Item
from sharkbench.processing.postprocessing.labels import judges_entailment
from sharkbench.text import counted, some_of

# The most of the rows that calibration may take from the scoring.
MAX_HELD_OUT = 0.1
CHUNK_TEXTS, CHUNK_OTHERS = 256, 16
PROGRESS_SECONDS = 3
log = logging.getLogger(__name__)


class Progress:
    """Logs a count every few seconds."""

    def __init__(self, subject: str, total: int | None = None) -> None:
        self._subject, self._end, self._last = subject, f" of {total:,}" if total else "", time.monotonic()

    def at(self, count: int) -> None:
        if time.monotonic() - self._last > PROGRESS_SECONDS:
            log.info("  %s: %s%s rows", self._subject, f"{count:,}", self._end)
            self._last = time.monotonic()


def stored_in(path: Path) -> Iterator[Any]:
    """What this run has pickled into its scratch folder."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


@dataclass
class Dataset:
    """`count` rows are scored. `calibration` holds some of the others, whose keys are `held_out`."""

    name: str
    scorer: Scorer
    metrics: tuple[Metric, ...]
    path: Path
    count: int
    held_out: set[bytes] = field(default_factory=set)
    calibration: list[Item] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def rows(self) -> Iterator[Row]:
        return (row for key, row in stored_in(self.path) if key not in self.held_out)

    def chunks(self, is_slow: bool) -> Iterator[list[Row]]:
        rows = self.rows()
        for first in rows:
            yield [first, *islice(rows, (CHUNK_TEXTS if first.item.kind == TEXT and not is_slow else CHUNK_OTHERS) - 1)]

    def sampled(self, most: int) -> set[int]:
        return set(random.Random(0).sample(range(self.count), min(most, self.count)))


def read_dataset(request: Request, scorers: list[Scorer], scratch: Path, holds_out: bool) -> Dataset:
    for scorer in scorers:
        columns, rows = _opened(request, scorer, scratch)
        if columns.label:
            break
    notes = _about_unread(request, scorer, columns)
    path, sample, progress = scratch / "rows", Sample(), Progress("reading")
    with path.open("wb") as file:
        for row in rows:
            try:
                _require_readable(row.item)
                row = scorer.read(row)
            except RequestError as error:
                raise RequestError(f"{request.data}, {row.item.place}: {error}") from error
            sample.add(row.item, key := key_of(row.item))
            pickle.dump((key, row), file)
            progress.at(sample.count)
    if not sample.count:
        raise RequestError(f"{request.data} has no rows under its header. Add some.")
    usual = scorer.metrics(bool(columns.label), bool(columns.pair) and sample.rows_a_key >= 2)
    dataset = Dataset(Path(request.data).name, scorer, _chosen(usual, request.metric), path, sample.count)
    dataset.notes += notes
    if scorer.classes and scorer.classes.was_numbered:
        dataset.notes.append(scorer.classes.numbering())
    if holds_out:
        dataset.held_out, items = sample.take(int(sample.count * MAX_HELD_OUT))
        dataset.calibration, dataset.count = _as_run(items, request), sum(1 for _ in dataset.rows())
        if items:
            held = counted(sample.count - dataset.count, "more row")
            dataset.notes.append(f"int8 is calibrated on {held}, on which no engine is scored.")
    log.info(
        "data: %s under %s",
        counted(sample.count, "row"),
        ", ".join(filter(None, (columns.input, columns.pair, columns.label))),
    )
    return dataset


def _opened(request: Request, scorer: Scorer, scratch: Path) -> tuple[Columns, Iterator[Row]]:
    if request.label_column and not (scorer.label_names or scorer.method == "likelihoods"):
        raise RequestError(f"The task {scorer.context.task} is scored by agreement alone. Leave out --label-column.")
    is_asked = request.metric not in [each.name for each in scorer.metrics(False, False)]
    wanted = Wanted(scorer.kinds, scorer.takes_pairs, scorer.needs_pairs, (), request.input_column, request.pair_column)
    labelled = replace(wanted, labels=scorer.label_names, label_column=request.label_column)
    columns, rows = open_data(request.data, labelled if is_asked and scorer.label_names else wanted, scratch)
    if columns.label and not _may_label(scorer, columns):
        if request.label_column:
            raise RequestError("An embedder's labels say how alike two texts are. Name the second with --pair-column.")
        return open_data(request.data, wanted, scratch)
    return columns, rows


def _about_unread(request: Request, scorer: Scorer, columns: Columns) -> list[str]:
    """Notes on columns that may hold the labels or the second texts. Refuses what is surely half of each pair."""
    others, notes = some_of(list(map(repr, columns.others)), 8), []
    if scorer.takes_pairs and not columns.pair:
        is_nli = judges_entailment(scorer.context)
        if (is_nli or (isinstance(scorer, Regressor) and columns.is_of_queries)) and not request.input_column:
            raise RequestError(
                f"This model reads pairs, and in {request.data} only {columns.input!r} is known to hold texts. "
                f"Name the second with --pair-column{f' (of {others})' * bool(others)}"
                f"{', give each --candidate-label for zero-shot classification' * is_nli}, or confirm that there is "
                "none with --input-column."
            )
        may_be_text = any(plain(name) not in scorer.label_names for name in columns.others)
        if may_be_text and (is_nli or columns.is_of_queries or not scorer.is_discrete):
            notes.append(
                f"The model is given {columns.input!r} alone. If one of {others} holds a second text, give it as "
                "--pair-column."
            )
    if others and not (columns.label or request.metric) and scorer.label_names and _may_label(scorer, columns):
        notes.append(f"No column holds labels by its name. If one of {others} does, give it as --label-column.")
    return notes


def _may_label(scorer: Scorer, columns: Columns) -> bool:
    return bool(columns.pair) or not isinstance(scorer, Embedder)


def _chosen(metrics: tuple[Metric, ...], name: str | None) -> tuple[Metric, ...]:
    if name is not None and name.lower() not in (names := [each.name for each in metrics]):
        raise RequestError(f"--metric {name} does not fit this model and these rows. Use {' or '.join(names)}.")
    return tuple(sorted(metrics, key=lambda each: each.name != (name or "").lower()))


def _as_run(items: list[Item], request: Request) -> list[Item]:
    """Zero-shot classification runs each text with a hypothesis."""
    if not request.candidate_labels:
        return items
    from sharkbench.processing.postprocessing.base import PostprocessOptions

    hypotheses = PostprocessOptions(**request.predict_options).hypotheses
    return [replace(item, pair=hypotheses[number % len(hypotheses)]) for number, item in enumerate(items)]


def _require_readable(item: Item) -> None:
    if item.kind == TEXT:
        from sharkbench.processing.text import require_text

        for each in item.apart():
            require_text(each.value)
    elif item.kind == IMAGE:
        from sharkbench.processing.images import read_image

        read_image(item.value)
    else:
        from sharkbench.processing.audio import DEFAULT_RATE, read_audio

        read_audio(item.value, DEFAULT_RATE)
