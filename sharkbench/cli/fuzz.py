"""`sharkbench fuzz`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import VERDICT
from sharkbench.cli.options import BUILDING, COMMON, TOOLCHAIN, option
from sharkbench.core.case import only_given

SHARED = {
    "recipe": Annotated[str | None, option("As for compile. [default: stock]", "bare|stock|tuned")],
    **{name: BUILDING[name] for name in ("target", "iree_flags", "precision", "disabled_rewrites", "offline")},
    **{name: COMMON[name] for name in ("device", "threads")},
    "memory_limit": Annotated[float | None, option("For each step of a program. [default: 2]", "GB")],
    "timeout": Annotated[float | None, option("For each step of a program. [default: 60]", "SECONDS")],
    "json": Annotated[str | None, option("Also writes the run and its findings as JSON.", "FILE")],
}


@options.takes(TOOLCHAIN, SHARED)
def fuzz(
    output: Annotated[
        Path, option("Keeps the findings, and remembers those of earlier runs.", "DIR", "--output", "-o")
    ],
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="No program starts after this time.")] = 600,
    seed: Annotated[int | None, option("Decides the programs. [default: a new one]", "N")] = None,
    count: Annotated[int | None, option("Stops once so many programs are drawn.", "N")] = None,
    releases: Annotated[int, typer.Option(metavar="N", help="Older releases to search for the first bad one.")] = 5,
    jobs: Annotated[
        int | None, option("Programs to run at once, here or on each worker. [default: one a core]", "N")
    ] = None,
    cluster: Annotated[str | None, option("A Dask scheduler.", "ADDRESS")] = None,
    **given: Any,
) -> None:
    """Find a compiler's bugs with random programs, each reduced to a report."""
    from sharkbench.fuzzing.campaign import FuzzRequest, plan_campaign, run_campaign
    from sharkbench.fuzzing.findings import open_findings
    from sharkbench.report.files import claim_paths, write_report
    from sharkbench.report.fuzzing import campaign_json, campaign_table
    from sharkbench.report.terminal import print_tables
    from sharkbench.suite.history.database import open_history

    paths = claim_paths(given, ["json"], [output])
    campaign = plan_campaign(FuzzRequest(budget, seed, count, jobs, cluster, releases, only_given(given)))
    with open_findings(output.expanduser()) as folder, open_history() as history:
        try:
            run_campaign(campaign, folder, history)
        finally:
            if campaign.toolchain:
                for path in paths.values():
                    write_report("json", path, campaign_json(campaign, folder))
                print_tables([campaign_table(campaign, folder)])
    if campaign.new:
        raise typer.Exit(VERDICT)
