"""A night as a static site: what changed, the grid, failures, speed, trends, and a page for each Case."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.errors import RequestError
from sharkbench.files import size_text
from sharkbench.files.outputs import is_writable
from sharkbench.report.html import TEMPLATES, render
from sharkbench.report.html.charts import Line, RatioAxis, line, stretches
from sharkbench.report.nights import wording
from sharkbench.report.nights.reproducers import REPRODUCERS_FOLDER, publish
from sharkbench.suite.causes import by_cause
from sharkbench.suite.changes import SIGNALS, state_text
from sharkbench.suite.commands import triage_commands
from sharkbench.suite.history.database import History
from sharkbench.suite.history.trends import ABSENT, Trends, trends_up_to
from sharkbench.suite.night import STATES, Outcome
from sharkbench.suite.review import Review, worst_first

PAGES = {"index": "Changes", "grid": "Grid", "failures": "Failures", "speed": "Speed", "trends": "Trends"}
ASSETS, CASES_FOLDER, MARK_FILE = ("report.css", "report.js"), "cases", ".sharkbench-report"
# So that the first page opens at once, also on the night when everything changes.
MAX_LISTED = 300
# What every template of the site may use.
HELPERS: dict[str, Any] = {
    "pages": PAGES,
    "max_listed": MAX_LISTED,
    "wording": wording,
    "size_text": size_text,
    "state_text": state_text,
    "triage_commands": triage_commands,
}


def require_room(folder: Path, downloads: list[str]) -> None:
    """Refuses a folder in which the site would replace anything but an earlier report."""
    if not is_writable(folder, as_folder=True):
        raise RequestError(f"-o {folder} cannot be written. Give a folder, in a writable place.")
    names = [*(f"{page}.html" for page in PAGES), *ASSETS, CASES_FOLDER, REPRODUCERS_FOLDER, *downloads]
    if not (folder / MARK_FILE).exists() and (taken := [name for name in names if (folder / name).exists()]):
        raise RequestError(f"-o {folder} holds {taken[0]}, which is of no earlier report. Give another folder.")


def write_site(
    folder: Path, history: History, reviews: list[Review], downloads: dict[str, str], with_private: bool = False
) -> None:
    """Writes the site. It is for publishing, so private models' and inputs' reproducers need `with_private`."""
    (folder / CASES_FOLDER).mkdir(parents=True, exist_ok=True)
    (folder / MARK_FILE).touch()
    for stale in (folder / CASES_FOLDER).glob("*.html"):
        if re.fullmatch("[0-9a-f]{12}", stale.stem):
            stale.unlink()

    def write(name: str, text: str) -> None:
        (folder / name).write_text(text, encoding="utf-8", newline="")

    series = [(each, trends_up_to(history, each.night, [own.case_id for own in each.outcomes])) for each in reviews]
    # Of a Case that two suites hold, the later outcome is shown.
    owners = {outcome.case_id: (outcome, review, trends) for review, trends in series for outcome in review.outcomes}
    outcomes = [outcome for outcome, _, _ in owners.values()]
    reproducers = publish(folder, outcomes, history.blobs, with_private)
    shared = HELPERS | {"reviews": reviews[::-1], "outcomes": outcomes, "has_page": owners}
    shared |= {"downloads": downloads, "reproducers": reproducers}
    content: dict[str, dict[str, Any]] = {
        "index": {
            "changes": worst_first([item for review in reviews for item in review.changes]),
            "findings": worst_first([item for review in reviews for item in review.findings]),
        },
        "grid": _grid(outcomes),
        "failures": {"causes": by_cause(outcomes)},
        "speed": _speed(outcomes),
        "trends": {"series": [(review, trends.nights, _overview(trends)) for review, trends in series[::-1]]},
    }
    for page, own in content.items():
        write(f"{page}.html", render(f"{page}.html", **shared, **own, page=page, root=""))
    for case_id, owner in owners.items():
        write(f"{CASES_FOLDER}/{case_id}.html", render("case.html", **shared, **_case(*owner), page="", root="../"))
    for name, text in ({name: (TEMPLATES / name).read_text(encoding="utf-8") for name in ASSETS} | downloads).items():
        write(name, text)


def _grid(outcomes: list[Outcome]) -> dict[str, Any]:
    rows: dict[str, dict[str, list[Outcome]]] = {}
    for outcome in outcomes:
        cells = rows.setdefault(outcome.planned.label, {})
        cells.setdefault(wording.variant_of(outcome.planned.case), []).append(outcome)
    return {"rows": sorted(rows.items()), "variants": wording.variants_of(outcomes), "states": STATES}


def _speed(outcomes: list[Outcome]) -> dict[str, Any]:
    timed = [(outcome, outcome.race.speedup) for outcome in outcomes if outcome.race and outcome.race.speedup]
    return {
        "timed": [outcome for outcome, _ in sorted(timed, key=lambda item: item[1].ratio)],
        "untimed": [outcome for outcome in outcomes if outcome.race and not outcome.race.speedup],
        "axis": RatioAxis(speedup for _, speedup in timed),
    }


def _case(outcome: Outcome, review: Review, trends: Trends) -> dict[str, Any]:
    column = trends.columns[outcome.case_id]
    own = {name: values[:, column] for name, values in trends.figures.items()}
    charts = [line("speed-up over its baseline", own["speedup"], "{:.2f}x".format, (own["low"], own["high"]))]
    charts += [line(signal.title, own[name], signal.text) for name, signal in SIGNALS.items()]
    return {
        "outcome": outcome,
        "night": review.night,
        "nights": trends.nights,
        "changes": [finding for other, finding in review.changes if other is outcome],
        "strip": [
            ("absent" if state == ABSENT else STATES[state], first, length)
            for state, first, length in stretches(trends.states[:, column])
        ],
        "charts": list(filter(None, charts)),
    }


def _overview(trends: Trends) -> list[Line]:
    """Charts over all Cases. Each is relative to its own first value, so one that comes or goes moves no mean."""

    def count(*states: str) -> np.ndarray:
        return np.isin(trends.states, [STATES.index(state) for state in states]).sum(axis=1).astype(float)

    def mean(ratios: np.ndarray) -> np.ndarray:
        logs = np.log(ratios)
        return np.exp(np.nanmean(np.where(np.isfinite(logs), logs, np.nan), axis=1))

    def growth(values: np.ndarray) -> np.ndarray:
        return mean(values / values[np.argmax(values > 0, axis=0), np.arange(values.shape[1])])

    times, whole = "{:.2f}x".format, "{:,.0f}".format
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # A run may have no figure at all.
        charts = [
            line("Cases that pass", count("ok"), whole),
            line("Cases that fail", count("wrong", "failed", "fallback"), whole),
            line("speed-up over the baselines", mean(trends.figures["speedup"]), times),
            *(line(signal.title, growth(trends.figures[name]), times) for name, signal in SIGNALS.items()),
        ]
    return list(filter(None, charts))
