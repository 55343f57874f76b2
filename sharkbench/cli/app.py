"""Gathers the commands. Each imports its work only when it runs, so that --help is quick."""

from typing import Annotated

import typer

from sharkbench.cli import history, jobs, nights, tank, triage
from sharkbench.cli.doctor import doctor
from sharkbench.cli.evaluate import evaluate
from sharkbench.cli.fuzz import fuzz
from sharkbench.cli.run import KeepsOrder, run

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("compile-and-bench")(jobs.compile_and_bench)
app.command("compile")(jobs.compile_model)
app.command("evaluate")(evaluate)
app.command("bench")(jobs.bench)
app.command("run", cls=KeepsOrder)(run)
app.command("profile")(jobs.profile)
app.command("tune")(jobs.tune)
app.add_typer(tank.app, name="tank")
app.command("nightly")(nights.nightly)
app.command("compare")(nights.compare)
app.command("report")(nights.report)
app.add_typer(history.app, name="history")
app.command("bisect")(triage.bisect)
app.command("reduce")(triage.reduce)
app.command("locate")(triage.locate)
app.command("fuzz")(fuzz)
app.command("doctor")(doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        from sharkbench.machine.packages import installed_version

        print(f"sharkbench {installed_version('sharkbench')}")
        raise typer.Exit


@app.callback()
def sharkbench(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Compile a model ahead of time with IREE, prove it right, and time it beside PyTorch and ONNX Runtime."""
