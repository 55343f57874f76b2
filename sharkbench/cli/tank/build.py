"""`sharkbench tank build`."""

from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command, conclude
from sharkbench.cli.tank.options import Suite


@options.takes(options.BUILDING, options.TOOLCHAIN, options.COMMON)
def build(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", show_default=False)] = None,
    suite: Suite = None,
    with_baselines: Annotated[
        bool, typer.Option("--with-baselines", help="Also stores what PyTorch and ONNX Runtime need.")
    ] = False,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="What the tank calls the model.")] = None,
    jobs: Annotated[int, typer.Option(metavar="N", help="Models that are built side by side.")] = 1,
    **given: Any,
) -> None:
    """Build and check Programs, Goldens and Artifacts, for pushing."""
    with command(given.pop("verbose")):
        from sharkbench.errors import RequestError
        from sharkbench.report.files import ReportFiles
        from sharkbench.report.tank import builds_table
        from sharkbench.tank.building import build_all
        from sharkbench.tank.requests import gather_requests

        reports = ReportFiles(given)
        results = build_all(gather_requests(models or [], suite, given), with_baselines, jobs, name)
        conclude(results, reports, [builds_table(results)])
        if all(result.status == "skipped" for result in results):
            raise RequestError("None of these models is at hand, so nothing was built.")
