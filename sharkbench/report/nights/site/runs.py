"""A page for each run of a site's series, so that any night can be read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sharkbench.report.nights import wording
from sharkbench.report.nights.items import Item, by_case, items_of
from sharkbench.report.nights.site.context import RECENT_RUNS, Site
from sharkbench.suite.history.trends import ABSENT, Trends
from sharkbench.suite.night import STATES, Expected, Night
from sharkbench.suite.review import Review, Reviewer

OK, FAILING = STATES.index("ok"), [STATES.index(state) for state in ("wrong", "failed", "fallback")]
# So that a page opens at once, also on the night when everything changes.
MAX_LISTED, MAX_LOGS = 300, 20


@dataclass(frozen=True)
class Summary:
    night: Night
    tally: str
    worse: int
    is_open: bool


def summaries_of(trends: Trends) -> list[Summary]:
    return [_summary(trends, number) for number in range(len(trends.nights))]


def listing(groups: dict[str, list[Item]]) -> list[tuple[int, list[list[Item]], int]]:
    """The Cases by the rank of their first item, each rank with the number that are left out."""
    ranks: dict[int, list[list[Item]]] = {}
    for own in groups.values():
        ranks.setdefault(own[0].rank, []).append(own)
    return [(rank, cases[:MAX_LISTED], max(len(cases) - MAX_LISTED, 0)) for rank, cases in ranks.items()]


def run_pages(site: Site) -> Iterator[tuple[Night, dict[str, Any]]]:
    """One at a time, since a long history's outcomes would not fit in memory."""
    for latest in (each for each in site.reviews if site.trends):
        trends, reviewer = site.trends[latest.night.id], Reviewer(site.history, latest.night.machine)
        still_expected = {each.case_id: each.expected for each in latest.outcomes if each.expected}
        case_ids, nights = np.array(list(trends.columns)), trends.nights
        for number, night in reversed(list(enumerate(nights))):
            review = latest
            if night is not latest.night:
                only = set(case_ids[_worth_reading(trends, number)].tolist())
                outcomes = sorted(site.history.outcomes(night, only).values(), key=lambda each: each.planned.label)
                review = replace(reviewer.review(night, outcomes, only), shared=latest.shared)
            yield night, {
                "review": review,
                "summary": _summary(trends, number),
                "later": None if review is latest else nights[number + 1],
                "is_recent": number >= len(nights) - RECENT_RUNS,
                "cases": _cases(site, review, {} if review is latest else still_expected),
            }  # fmt: skip


def _summary(trends: Trends, number: int) -> Summary:
    states, worse = trends.states[number], trends.worse[number]
    names = [STATES[state] for state in states[states != ABSENT]]
    night, fails = trends.nights[number], np.isin(states, FAILING)
    is_open = (worse & fails if night.accepted else worse).any()
    return Summary(night, wording.tally_of(names, int((fails & ~worse).sum())), int(worse.sum()), bool(is_open))


def _worth_reading(trends: Trends, number: int) -> np.ndarray:
    """Reading every outcome of 400 runs would take minutes. Most passed, or failed as on the night after."""
    states, night = trends.states[number], trends.nights[number]
    is_recent = number >= len(trends.nights) - RECENT_RUNS
    ends = (states != trends.states[number + 1]) | (trends.worse[number] != trends.worse[number + 1])
    least, speedup = 1 + night.request.min_change / 100, trends.figures["speedup"][number]
    has_other_speed = (speedup >= least) | (speedup <= 1 / least)
    did_not_pass = ~np.isin(states, (OK, ABSENT)) & (is_recent | ends | (number == 0))
    return trends.worse[number] | trends.changed[number] | has_other_speed | did_not_pass


def _cases(site: Site, review: Review, still_expected: dict[str, Expected]) -> list[dict[str, Any]]:
    """Each Case that changed or did not pass. A failure that is still expected has its reproducer on its own page."""
    groups = by_case([item for item in items_of(review) if item.rank < 3])
    unchanged = [each for each in review.outcomes if each.state != "ok" and each.case_id not in groups]
    own = {each.case_id for each in review.outcomes}
    listed = [*((items[0].outcome, items) for items in groups.values()), *((each, []) for each in unchanged)]
    cases = []
    for place, (outcome, items) in enumerate(listed):
        has_run = outcome.case_id in own
        is_repeat = bool(outcome.expected) and still_expected.get(outcome.case_id) == outcome.expected
        cases.append(
            {
                "outcome": outcome,
                "items": items,
                "has_run": has_run,
                "with_log": bool(items) and place < MAX_LOGS,
                "is_repeat": is_repeat,
                "published": site.reproducers.publish(outcome) if has_run and not is_repeat else [],
            }
        )
    return cases
