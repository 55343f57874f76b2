"""The geometry of the plot of quality against speed. All places are in percent."""

import math
from dataclasses import dataclass

from sharkbench.report.table import Point, Table

TICKS = 4
# A label's size. One that would cover another moves to the next free line.
LABEL_WIDTH, LABEL_HEIGHT = 26, 5.5


@dataclass(frozen=True)
class Mark:
    point: Point
    x: float
    y: float
    top: float
    bottom: float
    label_y: float
    is_left: bool


class Scatter:
    def __init__(self, table: Table) -> None:
        values = [end for each in table.points for end in (each.low, each.value, each.high)]
        values += [] if table.limit is None else [table.limit]
        margin = (max(values) - min(values)) * 0.1 or abs(values[0]) * 0.01 or 0.01
        self._low, self._high = min(values) - margin, max(values) + margin
        self._fastest = max(each.speed for each in table.points) * 1.08
        self.x_ticks = [(self._x(value), text) for value, text in _ticks(0, self._fastest)]
        self.y_ticks = [(self._y(value), text) for value, text in _ticks(self._low, self._high)]
        self.limit = None if table.limit is None else self._y(table.limit)
        self.marks: list[Mark] = []
        for point in sorted(table.points, key=lambda each: not each.is_chosen):
            x, y = self._x(point.speed), self._y(point.value)
            near = [mark.label_y for mark in self.marks if abs(mark.x - x) < 2 * LABEL_WIDTH]
            lines = (y + LABEL_HEIGHT * (step // 2) * (-1) ** step for step in range(1, 2 * len(table.points) + 40))
            free = (
                line for line in lines if 2 < line < 98 and all(abs(line - each) > LABEL_HEIGHT - 0.1 for each in near)
            )
            self.marks.append(
                Mark(point, x, y, self._y(point.high), self._y(point.low), round(next(free, y), 1), x > 55)
            )

    def _x(self, speed: float) -> float:
        return round(100 * speed / self._fastest, 1)

    def _y(self, value: float) -> float:
        return round(100 * (self._high - value) / (self._high - self._low), 1)


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    """At round numbers."""
    power = math.floor(math.log10((high - low) / TICKS))
    step = next(each * 10.0**power for each in (1, 2, 5, 10) if (high - low) / (each * 10.0**power) <= TICKS + 2)
    places = range(math.ceil(low / step), math.floor(high / step) + 1)
    return [(each * step, f"{each * step:,.{max(-math.floor(math.log10(step)), 0)}f}") for each in places]
