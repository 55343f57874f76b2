"""A Case's page: its outcome beside those that it was compared with, and its history."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from sharkbench.report.html.charts import line
from sharkbench.report.nights.site.context import RECENT_RUNS, Site
from sharkbench.report.nights.site.runs import FAILING
from sharkbench.suite.changes import SIGNALS
from sharkbench.suite.history.trends import ABSENT, Trends
from sharkbench.suite.night import STATES, Night, Outcome
from sharkbench.suite.review import Review

# The table has so many of the latest runs, and then those that changed something.
LATEST_ROWS, MAX_ROWS = 7, 30


@dataclass(frozen=True)
class Stretch:
    """Runs in a row that left a Case in one state. `style` has its classes in the style sheet."""

    label: str
    style: str
    first: Night
    last: Night
    length: int


def case_page(site: Site, review: Review, outcome: Outcome) -> dict[str, Any]:
    content = {"review": review, "outcome": outcome, "others": _compared_with(site, review, outcome), "nights": []}
    if not (trends := site.trends.get(review.night.id)):
        return content
    column = trends.columns[outcome.case_id]
    own = {name: values[:, column] for name, values in trends.figures.items()}
    charts = [line("speed-up over its baseline", own["speedup"], "{:.2f}x".format, (own["low"], own["high"]), origin=1)]
    charts += [line(signal.title, own[name], signal.text) for name, signal in SIGNALS.items()]
    labels = list(map(_label, trends.states[:, column].tolist(), trends.worse[:, column].tolist()))
    return content | {
        "nights": trends.nights,
        "strip": _stretches(trends.nights, labels, len(labels) - RECENT_RUNS),
        "present": _stretches(trends.nights, labels, len(labels))[-1],
        "charts": list(filter(None, charts)),
        "rows": [(trends.nights[run], *labels[run], _texts(own, run)) for run in _rows(trends, column)],
    }


def _compared_with(site: Site, review: Review, outcome: Outcome) -> list[tuple[str, Night, Outcome]]:
    """The run before and the baseline, each with its role."""
    others, baseline = [], outcome.baseline_run
    if (previous := review.previous) and (before := review.before.get(outcome.case_id)):
        role = "the run before" + " and baseline" * (previous.id == baseline)
        others.append(("compared with" if review.is_comparison else role, previous, before))
    if baseline and baseline in review.runs and not (previous and previous.id == baseline):
        stored = site.history.outcomes(review.runs[baseline], {outcome.case_id})
        others += [("baseline", review.runs[baseline], each) for each in stored.values()]
    return others


def _label(state: int, is_worse: bool) -> tuple[str, str]:
    """In words, and as classes. A failure that is not worse was expected."""
    if state == ABSENT:
        return "not run", "absent"
    if state in FAILING:
        return (STATES[state], STATES[state]) if is_worse else (f"{STATES[state]}, expected", "expected")
    return (f"{STATES[state]}, got worse", "worse") if is_worse else (STATES[state], STATES[state])


def _stretches(nights: list[Night], labels: list[tuple[str, str]], apart_from: int) -> list[Stretch]:
    """Run-length encodes the labels. From the run `apart_from` on, each stands alone."""
    groups = groupby(range(len(nights)), lambda run: (labels[run], max(run + 1 - apart_from, 0)))
    runs = [list(own) for _, own in groups]
    return [Stretch(*labels[own[0]], nights[own[0]], nights[own[-1]], len(own)) for own in runs]


def _rows(trends: Trends, column: int) -> list[int]:
    count = len(trends.nights)
    is_shown = trends.changed[:, column] | (np.arange(count) >= count - LATEST_ROWS)
    is_shown[0] = True
    return np.flatnonzero(is_shown)[::-1][:MAX_ROWS].tolist()


def _texts(figures: dict[str, np.ndarray], run: int) -> dict[str, str]:
    """By title, of the figures that any run has."""
    kinds = {"speedup": ("speed-up", "{:.2f}x".format)} | {name: (it.title, it.text) for name, it in SIGNALS.items()}
    return {
        title: text(value) if np.isfinite(value := figures[name][run]) else "-"
        for name, (title, text) in kinds.items()
        if np.isfinite(figures[name]).any()
    }
