"""`sharkbench nightly`, `compare` and `report`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import conclude_night
from sharkbench.cli.options import BUILDING, COMMON, TIMING, option
from sharkbench.core.case import only_given
from sharkbench.errors import RequestError
from sharkbench.text import printable

if TYPE_CHECKING:
    from sharkbench.suite.night import Request

NOT_FOR_NIGHTS = ("target", "ignore_tune", "engine_options", "tf32", "json", "csv", "markdown", "html")
SUITE = {"suite": Annotated[str | None, option("A suite of the catalog.", "NAME")]}
MACHINE = {"machine": Annotated[str | None, option("A name that makes several machines count as one.", "NAME")]}
RUNNING = {
    **SUITE,
    "targets": Annotated[list[str] | None, option("May be repeated. [default: cpu]", "TARGET[,TARGET...]", "--target")],
    "status_only": Annotated[bool, option("Builds and checks, and races nothing.", None, "--status-only")],
    "min_change": Annotated[float | None, option("The smallest change in speed to report. [default: 5]", "PERCENT")],
    "jobs": Annotated[int | None, option("Cases to build in parallel, here or on each worker.", "N")],
    "cluster": Annotated[str | None, option("A Dask scheduler. It needs $SHARKBENCH_TANK.", "ADDRESS")],
    **MACHINE,
    **{name: kind for name, kind in (BUILDING | TIMING | COMMON).items() if name not in NOT_FOR_NIGHTS},
    "recipe": Annotated[str | None, option("As for compile. [default: stock]", "bare|stock|tuned")],
    "engines": Annotated[list[str] | None, option("Only iree is allowed.", "NAME")],
}
FILES = {
    "output": Annotated[str | None, option("Writes the HTML report there.", "DIR", "--output", "-o")],
    "with_private": Annotated[
        bool, option("Puts the reproducers of private models there too, with their weights.", None, "--with-private")
    ],
    "json": COMMON["json"],
    "csv": COMMON["csv"],
    "markdown": Annotated[str | None, option("Also writes a summary for CI, as Markdown.", "FILE")],
    "junit": Annotated[str | None, option("Also writes the Cases as JUnit XML.", "FILE")],
}
JUDGING = {
    "expectations": Annotated[str | None, option("A file of expected failures, in place of ours.", "FILE")],
    "update_expectations": Annotated[
        bool, option("Rewrites that file to match this run.", None, "--update-expectations")
    ],
    "baseline": Annotated[str | None, option("The run to compare with. [default: the last accepted run]", "RUN")],
    "accept": Annotated[bool, option("Makes this run the baseline of later ones.", None, "--accept")],
    "shard": Annotated[str | None, option("Runs one of N parts, counted from 1.", "I/N")],
    "cases": Annotated[
        list[str] | None, option("Runs only this Case, and records nothing. May be repeated.", "ID|MODEL", "--case")
    ],
}


def _request_of(models: list[str] | None, given: dict[str, Any]) -> "Request":
    from sharkbench.suite.night import Request

    named = only_given(given)
    own = {name: named.pop(name) for name in Request.model_fields if name in named}
    return Request(models=models or [], options=named, **own)


@options.takes(options.TOOLCHAIN, JUDGING, RUNNING, FILES)
def nightly(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", show_default=False)] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continues a run that was killed.")] = False,
    triage: Annotated[bool, typer.Option("--triage", help="Reduces, locates and bisects new failures.")] = False,
    triage_budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit of --triage.")] = 1800,
    **given: Any,
) -> None:
    """Run a suite on a toolchain, and report regressions."""
    from sharkbench.report.nights.files import NightFiles
    from sharkbench.suite.history.database import open_history
    from sharkbench.suite.nightly import run_nightly
    from sharkbench.triage.night import triage_night
    from sharkbench.triage.reduce import require_budget

    files = NightFiles(given)
    require_budget("--triage-budget", triage_budget)
    with open_history() as history:
        review = run_nightly(history, _request_of(models, given), resume)
        try:
            review = triage_night(history, review, triage_budget) if triage else review
        except KeyboardInterrupt:
            files.write(history, [review])
            raise
        conclude_night(history, review, files)


@options.takes(RUNNING, FILES)
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A run. With --suite or a MODEL, a toolchain.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another, which is compared with A.")],
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", show_default=False)] = None,
    **given: Any,
) -> None:
    """Say what differs between two runs, or two toolchains."""
    from sharkbench.report.nights.files import NightFiles
    from sharkbench.suite.compare import compared

    files = NightFiles(given)
    with compared(first, second, _request_of(models, given)) as (history, review):
        conclude_night(history, review, files)


@options.takes(SUITE, MACHINE, FILES)
def report(
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="[default: the latest night's runs]")] = None,
    **given: Any,
) -> None:
    """Write the latest night as a static site, or as Markdown, JUnit XML, CSV or JSON."""
    from sharkbench.fuzzing.runs import latest_runs
    from sharkbench.report.nights.files import NightFiles
    from sharkbench.report.nights.wording import tally, title_of, verdict_of
    from sharkbench.suite.history.database import open_history
    from sharkbench.suite.review import latest_nights, review_of

    if not (files := NightFiles(given)):
        raise RequestError("Give -o DIR for the site, or --markdown, --junit, --csv or --json with a file.")
    with open_history(must_exist=True) as history:
        chosen = run, given["machine"], given["suite"]
        is_only_fuzzed = files.is_site_alone and not any(chosen) and not history.nights(finished=True)
        nights = [] if is_only_fuzzed and latest_runs(history) else latest_nights(history, *chosen)
        files.write(history, reviews := [review_of(history, night) for night in nights])
    for review in reversed(reviews):
        print(printable(f"{title_of(review)}, run {review.night.id}. {tally(review.outcomes)} {verdict_of(review)}"))
    if files.site:
        print(printable(f"Open {files.site / 'index.html'}"))
