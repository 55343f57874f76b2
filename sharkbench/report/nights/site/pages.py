"""The pages in a site's navigation. A new one is a row of PAGES, and a template that extends night.html."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sharkbench.report.html.charts import Line, RatioAxis, line
from sharkbench.report.nights.advice import next_steps
from sharkbench.report.nights.site.columns import columns_of, pairs_of
from sharkbench.report.nights.site.context import Site
from sharkbench.report.nights.site.fuzzing import fuzzing_page
from sharkbench.report.nights.site.runs import listing, summaries_of
from sharkbench.suite.causes import by_cause
from sharkbench.suite.changes import SIGNALS
from sharkbench.suite.history.trends import Trends
from sharkbench.suite.night import STATES
from sharkbench.suite.review import Review

Content = dict[str, Any]


@dataclass(frozen=True)
class Page:
    """`content` gives the values of the template NAME.html, or None where the site has no such page.

    `section` is a template that the first page includes, with those values as `content`. A site that has
    only the fuzzer's findings lacks each page that `needs_runs`.
    """

    name: str
    title: str
    content: Callable[[Site], Content | None]
    section: str | None = None
    needs_runs: bool = True

    @property
    def file(self) -> str:
        return f"{self.name}.html"


def _first(site: Site) -> Content:
    def of(review: Review) -> Content:
        groups = site.items[review.night.id]
        steps = next_steps(review, [item for own in groups.values() for item in own])
        return {"review": review, "steps": steps, "listing": listing(groups)}

    return {"runs": list(map(of, site.reviews))}


def _grid(site: Site) -> Content:
    columns = columns_of(site.reviews)
    firsts = {label: column for column in reversed(columns) for label in column.cells}
    states = [outcome.state for review in site.reviews for outcome in review.outcomes]
    return {"columns": columns, "labels": sorted(firsts), "firsts": firsts, "states": states, "order": STATES}


def _variants(site: Site) -> Content | None:
    return {"pairs": pairs} if (pairs := pairs_of(site.reviews)) else None


def _failures(site: Site) -> Content:
    return {"runs": [(review, by_cause(review.outcomes)) for review in site.reviews]}


def _speed(site: Site) -> Content:
    def of(review: Review) -> Content:
        timed = [(each, each.race.speedup) for each in review.outcomes if each.race and each.race.speedup]
        least = 1 + review.night.request.min_change / 100
        return {
            "review": review,
            "timed": [outcome for outcome, _ in sorted(timed, key=lambda item: item[1].ratio)],
            "untimed": [outcome for outcome in review.outcomes if outcome.race and not outcome.race.speedup],
            "axis": RatioAxis(speedup for _, speedup in timed),
            "least": least,
        }

    return {"runs": list(map(of, site.reviews))}


def _trends(site: Site) -> Content | None:
    series = [(review, site.trends[review.night.id]) for review in site.reviews if site.trends]
    return {"series": [(review, trends.nights, _overview(trends)) for review, trends in series]} if series else None


def _runs(site: Site) -> Content | None:
    series = [(review, summaries_of(site.trends[review.night.id])[::-1]) for review in site.reviews if site.trends]
    return {"series": series} if series else None


def _overview(trends: Trends) -> list[Line]:
    """Charts over all Cases. A signal's is a chained index, so a Case that comes or goes does not move it."""

    def count(*states: str) -> np.ndarray:
        return np.isin(trends.states, [STATES.index(state) for state in states]).sum(axis=1).astype(float)

    def mean(ratios: np.ndarray) -> np.ndarray:
        logs = np.log(ratios)
        return np.exp(np.nanmean(np.where(np.isfinite(logs), logs, np.nan), axis=1))

    def growth(values: np.ndarray) -> np.ndarray:
        last_known = np.maximum.accumulate(np.where(values > 0, np.arange(len(values))[:, None], 0))
        steps = mean(values[1:] / np.take_along_axis(values, last_known, axis=0)[:-1])
        return np.where((values > 0).any(axis=1), np.nancumprod([1, *steps]), np.nan)

    def difference(old: float, new: float) -> str:
        return f"{new - old:+,.0f}" if new != old else "same"

    times, whole, runs = "{:.2f}x".format, "{:,.0f}".format, len(trends.nights)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # A run may have no figure at all.
        charts = [
            line("Cases that pass", count("ok"), whole, most_dots=runs, change=difference),
            line("Cases that fail", count("wrong", "failed", "fallback"), whole, most_dots=runs, change=difference),
            line("speed-up over the baselines", mean(trends.figures["speedup"]), times, most_dots=runs, origin=1),
            *(line(each.title, growth(trends.figures[name]), times, most_dots=runs) for name, each in SIGNALS.items()),
        ]
    return list(filter(None, charts))


PAGES = (
    Page("index", "Changes", _first, needs_runs=False),
    Page("grid", "Grid", _grid),
    Page("variants", "Side by side", _variants, section="variants-section.html"),
    Page("failures", "Failures", _failures),
    Page("fuzzing", "Fuzzing", fuzzing_page, section="fuzzing-section.html", needs_runs=False),
    Page("speed", "Speed", _speed),
    Page("trends", "Trends", _trends),
    Page("runs", "Runs", _runs),
)
