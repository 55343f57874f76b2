"""A series' figures over time, as arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sharkbench.suite.changes import SIGNALS
from sharkbench.suite.history.database import FIGURES, History, figures_of
from sharkbench.suite.night import STATES, Night, Outcome

MAX_RUNS = 400
ABSENT = -1


@dataclass(frozen=True)
class Trends:
    """Each array has a row a run and a column a Case. `states` holds places in STATES, and a missing figure is NaN."""

    nights: list[Night]
    columns: dict[str, int]
    states: np.ndarray
    worse: np.ndarray
    figures: dict[str, np.ndarray]

    @cached_property
    def changed(self) -> np.ndarray:
        """Where a Case's state or verdict is not that of the run before, or a signal moved enough to count."""
        found = np.zeros(self.states.shape, bool)
        found[1:] = (self.states[1:] != self.states[:-1]) | (self.worse[1:] != self.worse[:-1])
        for name, signal in SIGNALS.items():
            old, new = self.figures[name][:-1], self.figures[name][1:]
            found[1:] |= signal.counts(old, new) | signal.counts(new, old)
        return found


def trends_up_to(history: History, night: Night, outcomes: list[Outcome]) -> Trends:
    """Of every Case that the series has had. The last row is of `outcomes`, which the history may lack."""
    series = history.nights(series=night.series, shard=night.request.shard or "", finished=True)
    nights = [*(each for each in series if each.started < night.started), night][-MAX_RUNS:]
    columns: dict[str, int] = {}
    runs = []
    for each in nights:
        rows = list(map(figures_of, outcomes)) if each is night else history.figures(each)
        places = [columns.setdefault(row[0], len(columns)) for row in rows]
        runs.append((places, np.array([(STATES.index(row[1]), *row[2:]) for row in rows], float)))
    table = np.full((len(nights), len(columns), 2 + len(FIGURES)), np.nan)
    for number, (places, values) in enumerate(runs):
        table[number, places] = values.reshape(len(places), table.shape[2])
    states, worse, *figures = np.moveaxis(table, 2, 0)
    states = np.nan_to_num(states, nan=ABSENT).astype(int)
    return Trends(nights, columns, states, worse == 1, dict(zip(FIGURES, figures, strict=True)))
