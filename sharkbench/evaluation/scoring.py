"""Has an engine answer every row, in a process of its own, and scores the answers as they come."""

import heapq
import pickle
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.golden import Golden
from sharkbench.data.rows import Row
from sharkbench.engines.base import Prepared
from sharkbench.errors import RequestError, StageError
from sharkbench.evaluation.dataset import Dataset, Progress, stored_in
from sharkbench.evaluation.metrics import Metric
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.scenarios import scenario_of
from sharkbench.scenarios.base import Serving

MAX_CHANGES, SAMPLED_ROWS = 100, 512
# Less than this is fp32's own rounding.
MIN_DISTANCE = 1e-4
MAX_SHOWN_CHARACTERS = 300


@dataclass(frozen=True)
class Change:
    """A row whose answer is not the reference's. The texts are cut to a length that can be read."""

    place: str
    input: str
    label: str | None
    reference: str
    answer: str
    distance: float


@dataclass(frozen=True)
class Sampled:
    """One row's items, their length, and that of the reference's answer if it generated one."""

    items: list[Item]
    length: int
    new_tokens: int | None


@dataclass
class Scores:
    """`statistics` are by metric, and then by row. `seconds` is for one row."""

    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    changed_rows: int = 0
    cut_rows: int = 0
    seconds: float = 0
    sample: list[Sampled] = field(default_factory=list)


@dataclass
class _AnsweringProcess(EngineProcess):
    context: Context | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def _far_side(self) -> tuple[Any, ...]:
        return _serving, self.prepared, self.threads, self.golden, self.context, self.options

    def answers(self, method: str, rows: list[list[Item]]) -> list[list[dict[str, Any]]]:
        if not self._worker:
            self._load(is_alone=False)
        try:
            answers = iter(self._ask("run", method, [item for items in rows for item in items]))
        except RequestError as error:
            if rows[1:]:
                for items in rows:
                    self.answers(method, [items])
                raise
            place = str(rows[0][0].place)
            raise (error if place in str(error) else RequestError(f"At {place}: {error}")) from None
        return [list(islice(answers, len(items))) for items in rows]


def _serving(prepared: Prepared, threads: int, folder: Path, context: Context, options: dict[str, Any]) -> Serving:
    return serving_of(prepared.load(prepared, threads), Golden.open(folder), context, options)


def serving_of(loaded: Any, golden: Golden, context: Context, options: dict[str, Any]) -> Serving:
    context = replace(context, processing=golden.signature.processing)
    return scenario_of(golden.signature).serving(loaded, golden, context, options)


def score(name: str, checked: EngineProcess, dataset: Dataset, answers_file: Path | None, is_reference: bool) -> Scores:
    """The reference writes `answers_file`, and the others are compared with that."""
    scorer, scores, sampled = dataset.scorer, Scores(), dataset.sampled(SAMPLED_ROWS)
    metrics = [each for each in dataset.metrics if each.needs_labels or answers_file]
    statistics, largest = {each.name: array("d") for each in metrics}, list[tuple[float, int, Change]]()
    references = stored_in(answers_file) if answers_file and not is_reference else repeat(None)
    started = time.monotonic()
    with ExitStack() as stack:
        written = stack.enter_context(answers_file.open("wb")) if answers_file and is_reference else None
        for number, (row, items, answers) in enumerate(_answered(name, checked, dataset, stack)):
            answer, reference = scorer.answer(answers), next(references)
            if written:
                pickle.dump(reference := answer, written)
            for metric in metrics:
                statistics[metric.name].extend(_statistics(metric, row, answer, reference))
            if answers_file and (distance := scorer.distance(answer, reference)) > MIN_DISTANCE:
                scores.changed_rows += 1
                keep: Callable[..., Any] = heapq.heappush if len(largest) < MAX_CHANGES else heapq.heappushpop
                keep(largest, (distance, -number, _change(dataset, row, answer, reference, distance)))
            scores.cut_rows += any(each.get("cut_tokens") for each in answers)
            if number in sampled:
                new_tokens = len(answers[0]["tokens"]) + 1 if "tokens" in answers[0] else None
                length = sum(each.get("token_count", 0) for each in answers) + (new_tokens or 0)
                scores.sample.append(Sampled(items, length, new_tokens))
    scores.seconds = (time.monotonic() - started) / dataset.count
    scores.statistics = {name: np.frombuffer(own).reshape(dataset.count, -1) for name, own in statistics.items()}
    scores.changes = [change for *_, change in sorted(largest, reverse=True)]
    return scores


def _answered(
    name: str, checked: EngineProcess, dataset: Dataset, stack: ExitStack
) -> Iterator[tuple[Row, list[Item], list[dict[str, Any]]]]:
    scorer, progress, done = dataset.scorer, Progress(name, dataset.count), 0
    own = (checked.pool, checked.prepared, checked.threads, checked.golden)
    process = _AnsweringProcess(*own, context=scorer.context, options=scorer.options)
    stack.callback(process.stop)
    for rows in dataset.chunks(is_slow=scorer.method != "answers" or "max_new_tokens" in scorer.options):
        items = [scorer.items(row.item) for row in rows]
        yield from zip(rows, items, process.answers(scorer.method, items), strict=True)
        progress.at(done := done + len(rows))


def _statistics(metric: Metric, row: Row, answer: Any, reference: Any) -> Sequence[float]:
    found = metric.statistics(answer, row.label if metric.needs_labels else reference)
    if not np.isfinite(found).all():
        raise StageError("run", f"Its answer at {row.item.place} is not finite.")
    return found


def _change(dataset: Dataset, row: Row, answer: Any, reference: Any, distance: float) -> Change:
    def cut(text: str) -> str:
        return text if len(text) <= MAX_SHOWN_CHARACTERS else text[: MAX_SHOWN_CHARACTERS - 3] + "..."

    scorer, item = dataset.scorer, row.item
    label = None if row.label is None else cut(scorer.shown_truth(row))
    shown = (cut(scorer.shown(each, item)) for each in (reference, answer))
    return Change(str(item.place), cut(item.name), label, next(shown), next(shown), distance)
