"""`sharkbench bisect`, `reduce` and `locate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import VERDICT
from sharkbench.cli.options import BUILDING, COMMON, TIMING, TOOLCHAIN, option

if TYPE_CHECKING:
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.table import Table
    from sharkbench.triage.inputs import TriageInput

Failing = Annotated[
    str,
    typer.Argument(metavar="CASE", help="A MODEL, a Case id of a nightly run, or a reproducer's folder."),
]
SHARED = {
    "run": Annotated[str | None, option("The run that a Case id is taken from. [default: its latest]", "RUN", "--run")],
    **{name: kind for name, kind in BUILDING.items() if name not in ("engine_options", "tf32")},
    **{name: kind for name, kind in COMMON.items() if name not in ("csv", "markdown", "html")},
    "json": Annotated[str | None, option("Also writes what was found as JSON.", "FILE")],
}


@options.takes(SHARED, TIMING)
def bisect(
    case: Failing,
    good: Annotated[str, option("A toolchain on which it passes.", "VERSION|DIR")],
    bad: Annotated[str, option("A toolchain on which it fails, is wrong or is slower.", "VERSION|DIR")],
    between: Annotated[
        list[str] | None,
        typer.Argument(metavar="[BETWEEN]...", help="Toolchains in order. [default: releases]", show_default=False),
    ] = None,
    min_change: Annotated[float, typer.Option(metavar="PERCENT", help="The smallest slowdown that counts.")] = 5,
    **given: Any,
) -> None:
    """Find the first release or build with a failure, wrong numbers or a slowdown, or the one that fixed it."""
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.triage import bisection_table
    from sharkbench.suite.plan import require_change
    from sharkbench.triage import bisect as job
    from sharkbench.triage.inputs import open_input

    reports = ReportFiles(given)
    require_change(min_change)
    names = job.toolchains_between(good, bad, between or [], given["offline"])
    seeks_fix = job.is_listed_after(good, bad, between or [], given["offline"])
    with open_input(case, {**given, "iree": names[-1]}) as (run, triaged):
        found = job.bisect(run, triaged, names, min_change / 100, seeks_fix)
    _conclude(triaged, reports, bisection_table(triaged.case.model, found), asdict(found))


@options.takes(TOOLCHAIN, SHARED)
def reduce(
    case: Failing,
    output: Annotated[Path, option("A new folder, or an earlier reduction.", "DIR", "--output", "-o")],
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="How long it may search.")] = 300,
    good: Annotated[
        str | None, option("A toolchain that passes, as the reference where PyTorch cannot be.", "VERSION|DIR")
    ] = None,
    **given: Any,
) -> None:
    """Shrink a failing program while the same failure stays."""
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.triage import reduction_table
    from sharkbench.toolchains.lookup import pinned
    from sharkbench.triage import reduce as job
    from sharkbench.triage.inputs import open_input

    reports = ReportFiles(given, output=output)
    job.require_budget("--budget", budget)
    job.require_room(output := output.expanduser())
    with open_input(case, given) as (run, triaged):
        found = job.reduce(run, triaged, output, budget, pinned(good, given["offline"]))
    _conclude(triaged, reports, reduction_table(triaged.case.model, found), asdict(found))


@options.takes(TOOLCHAIN, SHARED)
def locate(case: Failing, **given: Any) -> None:
    """Find the first layer where wrong numbers begin."""
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.triage import location_json, location_table
    from sharkbench.triage import locate as job
    from sharkbench.triage.inputs import open_input

    reports = ReportFiles(given)
    with open_input(case, given) as (run, triaged):
        found = job.locate(run, triaged)
    _conclude(triaged, reports, location_table(triaged.case.model, found), location_json(found))
    if triaged.reproducer:
        raise typer.Exit(VERDICT)


def _conclude(triaged: "TriageInput", reports: "ReportFiles", table: "Table", found: dict[str, Any]) -> None:
    from sharkbench.report.terminal import print_tables

    try:
        reports.write(triaged.results, **found)
    finally:
        print_tables([table])
