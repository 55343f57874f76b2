"""`sharkbench compile`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command, conclude
from sharkbench.text import printable


@options.takes(options.BUILDING, options.TOOLCHAIN, options.COMMON)
def compile_model(
    model: options.Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new folder, or an earlier output.")],
    engine: Annotated[str, typer.Option(metavar="iree|ort", help="Whose files to write.")] = "iree",
    **given: Any,
) -> None:
    """Write a checked Artifact, or ONNX Runtime's timed graph."""
    with command(given.pop("verbose")):
        from sharkbench.pipeline import jobs
        from sharkbench.report.files import ReportFiles
        from sharkbench.request.settings import parse_one_shape

        reports = ReportFiles(given, model, output=output)
        result = jobs.compile_to(
            output.expanduser(), *parse_one_shape("compile", model, {**given, "engines": [engine]})
        )
        conclude([result], reports)
        print(printable(f"Wrote {output}"))
