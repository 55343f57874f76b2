"""`sharkbench evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import VERDICT, conclude
from sharkbench.core.case import PRIVATE_FIELDS
from sharkbench.evaluation.request import OPTIONS, Request
from sharkbench.request.settings import parse_one_shape
from sharkbench.text import printable

# The rows take the place of other inputs.
BUILDING = {name: kind for name, kind in options.BUILDING.items() if name not in (*PRIVATE_FIELDS, *OPTIONS)}
TRAINING = ("mode", "optimizer", "learning_rate")


@options.takes(
    options.annotations_of(OPTIONS),
    options.ENGINES,
    options.CALIBRATION,
    options.LOAD,
    options.TIMING,
    {name: kind for name, kind in BUILDING.items() if name not in TRAINING},
    options.TOOLCHAIN,
    options.COMMON,
)
def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL_OR_DIR", help="A model as for compile, or an Artifact.")],
    output: Annotated[
        Path | None, options.option("Writes the one that is recommended.", "DIR", "--output", "-o")
    ] = None,
    **given: Any,
) -> None:
    """Score and time every engine and precision on your own rows, and recommend one."""
    from sharkbench.evaluation import job
    from sharkbench.report.evaluation import evaluation_tables
    from sharkbench.report.files import ReportFiles

    reports, request = ReportFiles(given, model, output=output), Request.taken_from(given)
    evaluation = job.evaluate(*parse_one_shape(job.COMMAND, model, given), request, output and output.expanduser())
    tables, in_files = evaluation_tables(evaluation, is_brief=True), evaluation_tables(evaluation)
    try:
        conclude(evaluation.results, reports, tables, in_files, evaluation=evaluation.to_json())
    finally:
        if output:
            print(printable(f"Wrote {output}" if evaluation.written else f"Nothing was written to {output}."))
    if output and not evaluation.written:
        raise typer.Exit(VERDICT)
