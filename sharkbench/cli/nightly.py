"""`sharkbench nightly`."""

from typing import Annotated, Any

import typer

from sharkbench.cli import night_options, options
from sharkbench.cli.console import command, conclude_night
from sharkbench.cli.options import option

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


@options.takes(options.TOOLCHAIN, JUDGING, night_options.RUNNING, night_options.FILES)
def nightly(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", show_default=False)] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continues a run that was killed.")] = False,
    triage: Annotated[bool, typer.Option("--triage", help="Reduces, locates and bisects new failures.")] = False,
    triage_budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit of --triage.")] = 1800,
    **given: Any,
) -> None:
    """Run a suite on a toolchain, and report regressions."""
    with command(given.pop("verbose")):
        from sharkbench.report.nights.files import NightFiles
        from sharkbench.suite.history.database import open_history
        from sharkbench.suite.nightly import run_nightly
        from sharkbench.triage.night import triage_night
        from sharkbench.triage.reduce import require_budget

        files = NightFiles(given)
        require_budget("--triage-budget", triage_budget)
        with open_history() as history:
            review = run_nightly(history, night_options.request_of(models, given), resume)
            try:
                review = triage_night(history, review, triage_budget) if triage else review
            except KeyboardInterrupt:
                files.write(history, [review])
                raise
            conclude_night(history, review, files)
