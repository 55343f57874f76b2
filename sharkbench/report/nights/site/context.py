"""What all pages of a site share: its runs, and where each thing's page lies."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from sharkbench.report.nights.items import Item, by_case, items_of
from sharkbench.report.nights.reproducers import Reproducers
from sharkbench.suite.history.database import History
from sharkbench.suite.history.naming import other_ids
from sharkbench.suite.history.trends import Trends, trends_up_to
from sharkbench.suite.night import Outcome
from sharkbench.suite.review import Review

CASES_FOLDER, RUNS_FOLDER = "cases", "runs"
# So many of a series' latest runs have all that did not pass on their pages.
RECENT_RUNS = 30


@dataclass(frozen=True)
class Site:
    """`reviews` are the night's, the latest first. `items` and `trends` go by their runs' ids.

    A comparison has no trends. `case_files` go by series and Case id, `runs` have a page, and `root` leads from the
    page that is being written to the first.
    """

    history: History
    reviews: list[Review]
    items: dict[str, dict[str, list[Item]]]
    trends: dict[str, Trends]
    case_files: dict[tuple[str, str], str]
    runs: set[str]
    reproducers: Reproducers
    root: str = ""

    def case_link(self, review: Review, outcome: Outcome) -> str | None:
        """A Case that has left its suite has no page."""
        name = self.case_files.get((review.night.series, outcome.case_id))
        return name and f"{self.root}{CASES_FOLDER}/{name}"

    def run_link(self, run: str | None) -> str | None:
        return f"{self.root}{RUNS_FOLDER}/{run}.html" if run in self.runs else None

    def items_for(self, review: Review, outcome: Outcome) -> list[Item]:
        return self.items[review.night.id].get(outcome.case_id, [])

    def other_ids(self, outcome: Outcome) -> list[str]:
        return other_ids(outcome, self.history.blobs) if outcome.result.reproducer else []


def open_site(folder: Path, history: History, reviews: list[Review], with_private: bool) -> Site:
    reviews, case_files, seen = reviews[::-1], {}, Counter[str]()
    for review in reviews:
        for outcome in review.outcomes:  # Two suites may hold one Case, each with a baseline and a history of its own.
            seen[case_id := outcome.case_id] += 1
            case_files[review.night.series, case_id] = f"{case_id}{f'-{seen[case_id]}' * (seen[case_id] > 1)}.html"
    trends = {
        each.night.id: trends_up_to(history, each.night, each.outcomes) for each in reviews if not each.is_comparison
    }
    return Site(
        history,
        reviews,
        {review.night.id: by_case(items_of(review)) for review in reviews},
        trends,
        case_files,
        {night.id for each in trends.values() for night in each.nights},
        Reproducers(folder, history.blobs, with_private),
    )
