"""`sharkbench report`."""

from typing import Annotated, Any

import typer

from sharkbench.cli import night_options, options
from sharkbench.cli.console import command


@options.takes(night_options.SUITE, night_options.MACHINE, night_options.FILES)
def report(
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="[default: the latest night's runs]")] = None,
    **given: Any,
) -> None:
    """Write the latest night as a static site, or as Markdown, JUnit XML, CSV or JSON."""
    with command(given.pop("verbose")):
        from sharkbench.errors import RequestError
        from sharkbench.report.nights.files import NightFiles
        from sharkbench.report.nights.wording import tally, verdict_of
        from sharkbench.suite.history.database import open_history
        from sharkbench.suite.review import latest_nights, review_of
        from sharkbench.text import printable

        if not (files := NightFiles(given)):
            raise RequestError("Give -o DIR for the site, or --markdown, --junit, --csv or --json with a file.")
        with open_history(must_exist=True) as history:
            nights = latest_nights(history, run, given["machine"], given["suite"])
            files.write(history, reviews := [review_of(history, night) for night in nights])
        outcomes = [outcome for review in reviews for outcome in review.outcomes]
        print(tally(outcomes), verdict_of(outcomes))
        if files.site:
            print(printable(f"Open {files.site / 'index.html'}"))
