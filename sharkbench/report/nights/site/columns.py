"""A night's outcomes by model and variant: the grid's columns, and pairs of them to set side by side."""

import shlex
from dataclasses import dataclass
from statistics import geometric_mean

from sharkbench.report.nights import wording
from sharkbench.suite.changes import SIGNALS, state_text
from sharkbench.suite.night import Night, Outcome
from sharkbench.suite.review import Review
from sharkbench.text import change_text


@dataclass(frozen=True)
class Column:
    """The Cases of one variant in one run, by label. `review` is None for the first side of a comparison."""

    night: Night
    flags: str
    variant: str
    cells: dict[str, list[Outcome]]
    review: Review | None


@dataclass(frozen=True)
class Pair:
    """`rows` have a model's outcome in `a` and in `b`, those that differ most first."""

    a: Column
    b: Column
    rows: list[tuple[Outcome, Outcome]]

    @property
    def other_statuses(self) -> int:
        return sum(state_text(a) != state_text(b) for a, b in self.rows)

    @property
    def means(self) -> dict[str, str]:
        """By a signal's title, the geometric mean of its changes."""
        ratios = {name: list(filter(None, (_ratio(*row, name) for row in self.rows))) for name in SIGNALS}
        return {SIGNALS[name].title: change_text(1, geometric_mean(own)) for name, own in ratios.items() if own}

    @property
    def command(self) -> str | None:
        """What races the two."""
        if not (self.a.review and self.b.review) or self.a.night is self.b.night:
            return None
        can_race = any(a.artifact and b.artifact and a.basis == b.basis for a, b in self.rows)
        return shlex.join(["sharkbench", "compare", self.a.night.id, self.b.night.id]) if can_race else None


def signal_change(a: Outcome, b: Outcome, name: str) -> tuple[str, str]:
    """In words, and `up` or `down` if it is large enough to count."""
    if None in (values := (getattr(a.signals, name), getattr(b.signals, name))):
        return "", ""
    direction = "up" if values[1] > values[0] else "down"
    return change_text(*values), direction * bool(SIGNALS[name].counts(*sorted(values)))


def columns_of(reviews: list[Review]) -> list[Column]:
    return [column for each in reviews for column in _columns(each.night, each.flags, each.outcomes, each)]


def pairs_of(reviews: list[Review]) -> list[Pair]:
    """Each variant beside the plainest that has its models, or a comparison's two sides."""
    if (review := reviews[0]).is_comparison and review.previous:
        before = _columns(review.previous, review.previous_flags, list(review.before.values()), None)
        pairs = (_pair(sorted(before, key=lambda a: a.variant != b.variant), b) for b in columns_of(reviews))
        return list(filter(None, pairs))
    columns = sorted(columns_of(reviews), key=lambda each: (len(each.flags), len(each.variant), each.night.started))
    return [
        pair
        for place, b in enumerate(columns)
        if (pair := _pair([a for a in columns[:place] if (a.flags, a.variant) != (b.flags, b.variant)], b))
    ]


def _columns(night: Night, flags: str, outcomes: list[Outcome], review: Review | None) -> list[Column]:
    cells: dict[str, dict[str, list[Outcome]]] = {}
    for outcome in outcomes:
        own = cells.setdefault(wording.build_of(outcome.planned.case), {})
        own.setdefault(outcome.planned.label, []).append(outcome)
    return [Column(night, flags, variant, cells[variant], review) for variant in sorted(cells)]


def _pair(candidates: list[Column], b: Column) -> Pair | None:
    """With the first candidate that shares a model, and of those one on the same target."""

    def difference(row: tuple[Outcome, Outcome]) -> tuple[bool, float]:
        ratios = [_ratio(*row, name) or 1 for name in ("dispatches", "module_bytes", "scratch_bytes")]
        return state_text(row[0]) != state_text(row[1]), max(max(ratio, 1 / ratio) for ratio in ratios)

    for a in sorted(candidates, key=lambda each: _target(each) != _target(b)):
        if rows := [(a.cells[label][0], own[0]) for label, own in b.cells.items() if label in a.cells]:
            return Pair(a, b, sorted(rows, key=difference, reverse=True))
    return None


def _target(column: Column) -> str:
    return next(iter(column.cells.values()))[0].planned.case.target


def _ratio(a: Outcome, b: Outcome, name: str) -> float | None:
    old, new = getattr(a.signals, name), getattr(b.signals, name)
    return new / old if old and new else None
