"""`sharkbench history`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sharkbench.cli import nights, options
from sharkbench.cli.console import conclude_night
from sharkbench.errors import RequestError
from sharkbench.text import counted

if TYPE_CHECKING:
    from sharkbench.suite.history.database import History

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The runs that nightly has recorded.")
RUN_HELP = "A run's id, a prefix or suffix of one, or latest, previous or accepted."
WithArtifacts = Annotated[
    bool, typer.Option("--with-artifacts", help="Includes the Artifacts and runtimes, which races will execute.")
]


def _history(must_exist: bool = True) -> "AbstractContextManager[History]":
    from sharkbench.suite.history.database import open_history

    return open_history(must_exist=must_exist)


@app.command("list")
@options.takes(nights.SUITE, nights.MACHINE)
def list_runs(**given: Any) -> None:
    """List the runs, the oldest first."""
    with _history() as history:
        from sharkbench.report.nights.tables import history_table
        from sharkbench.report.terminal import print_tables
        from sharkbench.suite.commands import flags_of, shared_options

        found = history.nights(machine=given["machine"], suite=given["suite"] and given["suite"].lower())
        latest = {night.series: night for night in found}
        shared = {name: shared_options([each.case for each in history.plan(last)]) for name, last in latest.items()}
        rows = [(night, history.counts(night), flags_of(night, shared[night.series])) for night in found]
        print_tables([history_table(rows)])


@app.command()
@options.takes()
def accept(run: Annotated[str, typer.Argument(metavar="[RUN]", help=RUN_HELP)] = "latest") -> None:
    """Make a run the baseline of later ones."""
    with _history() as history:
        from sharkbench.suite.history.naming import find_night

        night = history.accept(find_night(history, run))
        outcomes = history.outcomes(night).values()
        print(f"The baseline is now run {night.id}.")
        if any(each.result.status == "ok" and not each.artifact for each in outcomes):
            print("Some of its Artifacts are not kept. Those Cases stay red until you accept a run that has them.")
        if any(each.failure and not each.expected for each in outcomes):
            print("Its unexpected failures stay red. To accept those, run nightly with --update-expectations.")


@app.command()
@options.takes()
def drop(runs: Annotated[list[str], typer.Argument(metavar="RUN...", help=RUN_HELP)]) -> None:
    """Delete runs, with their Results and the files that only they keep."""
    with _history() as history:
        from sharkbench.suite.history.dropping import drop_nights

        for night, baselines in drop_nights(history, runs):
            print(f"Dropped run {night.id}.")
            if baselines:
                print(f"It was the baseline of {counted(baselines, 'Case')}. Choose another: sharkbench history accept")


@app.command()
@options.takes()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The zip file to write.")],
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help=f"{RUN_HELP} [default: all]")] = None,
    with_artifacts: WithArtifacts = False,
) -> None:
    """Write runs to a file, for another history."""
    with _history() as history:
        from sharkbench.suite.history.exchange import export_nights
        from sharkbench.suite.history.naming import find_night

        named = {(night := find_night(history, run)).id: night for run in runs or ()}
        if not (chosen := list(named.values()) or history.nights(finished=True)):
            raise RequestError("The history has no finished run. Finish one with: sharkbench nightly --resume")
        export_nights(history, chosen, file.expanduser(), with_artifacts)
        print(f"Exported {counted(len(chosen), 'run')}.")


@app.command("import")
@options.takes()
def import_runs(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Exported files, or other histories.")],
    with_artifacts: WithArtifacts = False,
) -> None:
    """Add the runs that this history lacks."""
    with _history(must_exist=False) as history:
        from sharkbench.suite.history.exchange import import_nights

        found = [new for source in sources for _, new in import_nights(history, source.expanduser(), with_artifacts)]
        print(f"Imported {counted(sum(found), 'run')}; {len(found) - sum(found)} were here already.")


@app.command()
@options.takes()
def merge(
    shards: Annotated[list[str], typer.Argument(metavar="SHARD...", help="Runs, exported files, or other histories.")],
    with_artifacts: WithArtifacts = False,
) -> None:
    """Join the shards of one night into one run."""
    with _history(must_exist=False) as history:
        from sharkbench.report.nights.files import NightFiles
        from sharkbench.suite.history.shards import find_shard, merge_shards
        from sharkbench.suite.review import review_of

        with history.writing():
            named = {(night := find_shard(history, name, with_artifacts)).id: night for name in shards}
            merged = merge_shards(history, list(named.values()))
        history.prune()
        conclude_night(history, review_of(history, merged), NightFiles({}))
