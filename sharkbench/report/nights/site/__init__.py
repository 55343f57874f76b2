"""A night as a static site: the pages of `pages.py`, and one for each Case and each run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.files import size_text
from sharkbench.report.html import TEMPLATES, render
from sharkbench.report.nights import advice, wording
from sharkbench.report.nights.site.cases import case_page
from sharkbench.report.nights.site.columns import signal_change
from sharkbench.report.nights.site.context import CASES_FOLDER, RUNS_FOLDER, open_site
from sharkbench.report.nights.site.folder import clear_folder, require_own
from sharkbench.report.nights.site.pages import PAGES
from sharkbench.report.nights.site.runs import run_pages
from sharkbench.report.table import speedup_text
from sharkbench.suite.changes import SIGNALS, state_text
from sharkbench.suite.history.database import History
from sharkbench.suite.review import Review

ASSETS = ("report.css", "report.js")
# What every template of the site may use.
HELPERS: dict[str, Any] = {
    "wording": wording,
    "purposes": advice.PURPOSES,
    "signals": SIGNALS,
    "signal_change": signal_change,
    "size_text": size_text,
    "speedup_text": speedup_text,
    "state_text": state_text,
}


def require_room(folder: Path, downloads: list[str]) -> None:
    """Refuses a folder in which the site would replace anything but an earlier report."""
    require_own(folder, [*(page.file for page in PAGES), *ASSETS, *downloads])


def write_site(
    folder: Path, history: History, reviews: list[Review], downloads: dict[str, str], with_private: bool = False
) -> None:
    """Writes the site. It is for publishing, so private models' and inputs' reproducers need `with_private`."""
    site = open_site(folder, history, reviews, with_private)
    pages = (page for page in PAGES if reviews or not page.needs_runs)
    contents = {page: content for page in pages if (content := page.content(site)) is not None}
    clear_folder(folder, [*(page.file for page in contents), *ASSETS, *downloads], [page.file for page in PAGES])
    site.reproducers.publish_first([outcome for review in site.reviews for outcome in review.outcomes])
    shared, below = HELPERS | {"contents": contents, "downloads": downloads}, replace(site, root="../")

    def write(name: str, text: str) -> None:
        (folder / name).write_text(text, encoding="utf-8", newline="")

    for page, content in contents.items():
        write(page.file, render(page.file, **shared, **content, site=site, page=page))
    for review in site.reviews:
        for outcome in review.outcomes:
            name, content = site.case_files[review.night.series, outcome.case_id], case_page(site, review, outcome)
            write(f"{CASES_FOLDER}/{name}", render("case.html", **shared, **content, site=below, page=None))
    for night, content in run_pages(site):
        write(f"{RUNS_FOLDER}/{night.id}.html", render("run.html", **shared, **content, site=below, page=None))
    for name, text in ({name: (TEMPLATES / name).read_text(encoding="utf-8") for name in ASSETS} | downloads).items():
        write(name, text)
