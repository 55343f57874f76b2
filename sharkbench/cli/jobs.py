"""The commands that build or time one model, and end in its Results."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import conclude
from sharkbench.request.settings import parse_one_shape, parse_options, parse_request
from sharkbench.text import printable


@options.takes(
    options.ENGINES,
    options.BUILDING,
    options.CALIBRATION,
    options.TIMING,
    options.LOAD,
    options.TOOLCHAIN,
    options.COMMON,
)
def compile_and_bench(model: options.Model, **given: Any) -> None:
    """Build, check and time a model on every engine."""
    from sharkbench.pipeline import jobs
    from sharkbench.report.files import ReportFiles

    reports = ReportFiles(given, model)
    conclude(jobs.compile_and_bench(*parse_options(model, given)), reports)


@options.takes(options.BUILDING, options.CALIBRATION, options.TOOLCHAIN, options.COMMON)
def compile_model(
    model: options.Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new folder, or an earlier output.")],
    engine: Annotated[str, typer.Option(metavar="iree|ort", help="Whose files to write.")] = "iree",
    **given: Any,
) -> None:
    """Write a checked Artifact, or the like for ONNX Runtime."""
    from sharkbench.pipeline import jobs
    from sharkbench.report.files import ReportFiles

    reports = ReportFiles(given, model, output=output)
    result = jobs.compile_to(output.expanduser(), *parse_one_shape("compile", model, {**given, "engines": [engine]}))
    conclude([result], reports)
    print(printable(f"Wrote {output}"))


@options.takes(options.TIMING, options.LOAD, options.TOOLCHAIN, options.COMMON)
def bench(folder: Annotated[Path, typer.Argument(metavar="DIR", help="An Artifact's folder.")], **given: Any) -> None:
    """Check an Artifact against its Golden, and time it."""
    from sharkbench.pipeline import jobs
    from sharkbench.report.files import ReportFiles

    reports = ReportFiles(given)
    conclude(jobs.bench_artifact(folder.expanduser(), parse_request("", given)[1]), reports)


@options.takes(options.BUILDING, options.TIMING, options.TOOLCHAIN, options.COMMON)
def profile(
    model: options.Model,
    other: Annotated[str | None, typer.Argument(metavar="[OTHER]", help="Shows the difference to this one.")] = None,
    entry_point: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="decode or prefill; or text, image or audio. [default: decode, text]"),
    ] = None,
    **given: Any,
) -> None:
    """Show where a compiled model's time goes, or how two differ."""
    from sharkbench.profiling import job
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.profile import difference_tables, profile_tables
    from sharkbench.report.table import tables as tables_of

    reports = ReportFiles(given, model, other)
    requests = [parse_one_shape("profile", name, given) for name in (model, other) if name is not None]
    results, profiles = job.profile([case for case, _ in requests], requests[0][1], entry_point)
    tables = [table for each in profiles for table in profile_tables(each)]
    tables += difference_tables(*profiles) if len(profiles) == 2 else []
    conclude(results, reports, tables, [*tables, *tables_of(results)], profiles=[each.to_json() for each in profiles])


@options.takes(
    {name: kind for name, kind in options.BUILDING.items() if name != "ignore_tune"}, options.TOOLCHAIN, options.COMMON
)
def tune(
    model: options.Model,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="For the whole command.")] = 600,
    **given: Any,
) -> None:
    """Search for faster settings, and store them for later compiles on this CPU."""
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.search import search_table
    from sharkbench.report.table import tables as tables_of
    from sharkbench.tuning.search import tune

    reports = ReportFiles(given, model)
    search = tune(*parse_one_shape("tune", model, given), budget)
    tables = [] if search.default.is_failure else [search_table(search)]
    conclude([search.default], reports, tables, [*tables, *tables_of([search.default])], search=search.to_json())
