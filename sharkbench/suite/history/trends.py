"""A series' figures over time, as arrays."""

from dataclasses import dataclass

import numpy as np

from sharkbench.suite.history.database import FIGURES, History
from sharkbench.suite.night import STATES, Night

MAX_RUNS = 400
ABSENT = -1


@dataclass(frozen=True)
class Trends:
    """Each array has a row a run and a column a Case. `states` holds places in STATES, and a missing figure is NaN."""

    nights: list[Night]
    columns: dict[str, int]
    states: np.ndarray
    figures: dict[str, np.ndarray]


def trends_up_to(history: History, night: Night, case_ids: list[str]) -> Trends:
    series = history.nights(series=night.series, shard=night.request.shard or "", finished=True)
    nights = [each for each in series if each.started <= night.started][-MAX_RUNS:]
    columns = {case_id: column for column, case_id in enumerate(case_ids)}
    states = np.full((len(nights), len(columns)), ABSENT)
    figures = np.full((*states.shape, len(FIGURES)), np.nan)
    for number, each in enumerate(nights):
        if rows := [row for row in history.figures(each) if row[0] in columns]:
            places = [columns[row[0]] for row in rows]
            states[number, places] = [STATES.index(row[1]) for row in rows]
            figures[number, places] = np.array([row[2:] for row in rows], float)
    return Trends(nights, columns, states, {name: figures[..., index] for index, name in enumerate(FIGURES)})
