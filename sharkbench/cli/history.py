"""`sharkbench history`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import night_options, options
from sharkbench.cli.console import command, conclude_night
from sharkbench.errors import RequestError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The runs that nightly has recorded.")
VERBOSE = {"verbose": options.COMMON["verbose"]}
WithArtifacts = Annotated[
    bool, typer.Option("--with-artifacts", help="With the Artifacts and runtimes, which later races will execute.")
]


@app.command("list")
@options.takes(night_options.SUITE, night_options.MACHINE, VERBOSE)
def list_runs(**given: Any) -> None:
    """Show the runs, the latest last."""
    with command(given.pop("verbose")):
        from sharkbench.report.nights.tables import history_table
        from sharkbench.report.terminal import print_tables
        from sharkbench.suite.history.database import open_history

        with open_history(must_exist=True) as history:
            nights = history.nights(machine=given["machine"], suite=given["suite"] and given["suite"].lower())
            print_tables([history_table([(night, history.counts(night)) for night in nights])])


@app.command()
@options.takes(VERBOSE)
def accept(run: Annotated[str, typer.Argument(metavar="[RUN]")] = "latest", **given: Any) -> None:
    """Make a run the baseline of later ones."""
    with command(given.pop("verbose")):
        from sharkbench.suite.history.database import open_history
        from sharkbench.suite.history.naming import find_night

        with open_history(must_exist=True) as history:
            night = history.accept(find_night(history, run))
            outcomes = history.outcomes(night).values()
        print(f"The baseline is now run {night.id}.")
        if any(each.result.status == "ok" and not each.artifact for each in outcomes):
            print("Some of its Artifacts are not kept. Those Cases stay red until you accept a run that has them.")
        if any(each.failure and not each.expected for each in outcomes):
            print("Its unexpected failures stay red. To accept those, run nightly with --update-expectations.")


@app.command()
@options.takes(VERBOSE)
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The zip file to write.")],
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="[default: all]")] = None,
    with_artifacts: WithArtifacts = False,
    **given: Any,
) -> None:
    """Write runs to a file, for another history."""
    with command(given.pop("verbose")):
        from sharkbench.report.nights.wording import counted
        from sharkbench.suite.history.database import open_history
        from sharkbench.suite.history.exchange import export_nights
        from sharkbench.suite.history.naming import find_night

        with open_history(must_exist=True) as history:
            named = {(night := find_night(history, run)).id: night for run in runs or ()}
            if not (nights := list(named.values()) or history.nights(finished=True)):
                raise RequestError("The history has no finished run. Finish one with: sharkbench nightly --resume")
            export_nights(history, nights, file.expanduser(), with_artifacts)
        print(f"Exported {counted(len(nights), 'run')}.")


@app.command("import")
@options.takes(VERBOSE)
def import_runs(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Exported files, or other histories.")],
    with_artifacts: WithArtifacts = False,
    **given: Any,
) -> None:
    """Add the runs that this history lacks."""
    with command(given.pop("verbose")):
        from sharkbench.report.nights.wording import counted
        from sharkbench.suite.history.database import open_history
        from sharkbench.suite.history.exchange import import_nights

        with open_history() as history:
            found = [
                new for source in sources for _, new in import_nights(history, source.expanduser(), with_artifacts)
            ]
        print(f"Imported {counted(sum(found), 'run')}; {len(found) - sum(found)} were here already.")


@app.command()
@options.takes(VERBOSE)
def merge(
    shards: Annotated[list[str], typer.Argument(metavar="SHARD...", help="Runs, exported files, or other histories.")],
    with_artifacts: WithArtifacts = False,
    **given: Any,
) -> None:
    """Join the shards of one night into one run."""
    with command(given.pop("verbose")):
        from sharkbench.report.nights.files import NightFiles
        from sharkbench.suite.history.database import open_history
        from sharkbench.suite.history.exchange import import_nights, merge_shards
        from sharkbench.suite.history.naming import find_night
        from sharkbench.suite.review import review_of

        with open_history() as history:
            with history.writing():
                nights = {}
                for shard in shards:
                    if (source := Path(shard).expanduser()).exists():
                        # The others that a source holds are its earlier nights.
                        found = [night for night, _ in import_nights(history, source, with_artifacts)]
                        night = max(found, key=lambda night: night.started, default=None)
                        if night is None:
                            raise RequestError(f"{shard} has no finished run. Finish it with nightly --resume.")
                    else:
                        night = find_night(history, shard)
                    nights[night.id] = night
                merged = merge_shards(history, list(nights.values()))
            history.prune()
            conclude_night(history, review_of(history, merged), NightFiles({}))
