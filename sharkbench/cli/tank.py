"""`sharkbench tank` and its commands."""

import gc
from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import VERDICT, conclude
from sharkbench.errors import RequestError
from sharkbench.text import printable

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The catalog of models, and the store of builds.")

Suite = Annotated[str | None, options.option("A suite of the catalog.", "NAME")]
From = Annotated[str | None, options.option("The tank. [default: $SHARKBENCH_TANK]", "URL", "--from")]
Names = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]...", help="Or NAME@sha256:DIGEST.", show_default=False)
]
SHARED = options.BUILDING | options.COMMON
NOT_FOR_PULLING = ("trust_remote_code", "engine_options", "tf32", "ignore_tune", "csv", "markdown", "html")


def _some(*names: str) -> dict[str, Any]:
    return {name: SHARED[name] for name in names}


@app.command("list")
@options.takes(_some("catalog", "offline", "json"))
def list_tank(
    pattern: Annotated[
        str | None, typer.Argument(help="Part of a name, or a pattern with *.", show_default=False)
    ] = None,
    url: From = None,
    suite: Suite = None,
    tag: Annotated[list[str] | None, options.option("May be repeated.", "TAG", "--tag")] = None,
    **given: Any,
) -> None:
    """Show the catalog, and the builds here and in a remote."""
    gc.disable()  # Thousands of records hold no cycles, and looking for them would take a third of the time.
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.tank import listing_json, listing_text
    from sharkbench.tank import listing

    reports = ReportFiles(given)
    found = listing.list_tank(pattern, url, suite, tag or [], given)
    if reports:
        reports.write([], **listing_json(found))
    print(listing_text(found))
    gc.freeze()  # Nor at the exit.


@app.command()
@options.takes(options.BUILDING, options.TOOLCHAIN, options.COMMON)
def build(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", show_default=False)] = None,
    suite: Suite = None,
    with_baselines: Annotated[
        bool, typer.Option("--with-baselines", help="Also stores what PyTorch and ONNX Runtime need.")
    ] = False,
    name: Annotated[str | None, options.option("What the tank calls the model.", "NAME", "--name")] = None,
    jobs: Annotated[int, typer.Option(metavar="N", help="Models that are built in parallel.")] = 1,
    **given: Any,
) -> None:
    """Build and check Programs, Goldens and Artifacts, for pushing."""
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.tank import builds_table
    from sharkbench.tank.building import build_all
    from sharkbench.tank.requests import gather_requests

    reports = ReportFiles(given)
    results = build_all(gather_requests(models or [], suite, given), with_baselines, jobs, name)
    conclude(results, reports, [builds_table(results)])
    if all(result.status == "skipped" for result in results):
        raise RequestError("None of these models is at hand, so nothing was built.")


@app.command()
@options.takes(_some("catalog", "offline", "json"))
def push(
    url: Annotated[str, typer.Argument(metavar="URL", help="A folder, s3://, gs:// or hf://.")],
    names: Names = None,
    suite: Suite = None,
    force: Annotated[bool, typer.Option("--force", help="Also sends the blobs that are there already.")] = False,
    **given: Any,
) -> None:
    """Send builds to a tank: those that are named, or all that were built here."""
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.tank import transfer_json, transfer_text
    from sharkbench.tank import transfers

    reports = ReportFiles(given)
    pushed = transfers.push(url, names or [], suite, given, force)
    reports.write([], **transfer_json(pushed))
    print(transfer_text("Pushed", pushed))


@app.command()
@options.takes({name: kind for name, kind in SHARED.items() if name not in NOT_FOR_PULLING})
def pull(
    names: Names = None,
    url: From = None,
    suite: Suite = None,
    output: Annotated[Path | None, options.option("Writes the Artifact.", "DIR", "--output", "-o")] = None,
    to: Annotated[str | None, options.option("Writes a tank that can be carried.", "FOLDER")] = None,
    with_baselines: Annotated[
        bool, typer.Option("--with-baselines", help="Also fetches what PyTorch and ONNX Runtime need.")
    ] = False,
    **given: Any,
) -> None:
    """Fetch the Artifact that fits, or else its Program, and compile that."""
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.tank import transfer_json, transfer_text
    from sharkbench.tank import transfers

    reports = ReportFiles(given, output=output)
    pulled = transfers.pull(url, names or [], suite, given, output and output.expanduser(), to, with_baselines)
    print(transfer_text("Pulled", pulled))
    conclude(pulled.results, reports, **transfer_json(pulled))


@app.command()
@options.takes(_some("offline"))
def verify(
    url: Annotated[str | None, options.option("A tank, in place of the cache.", "URL", "--from")] = None, **given: Any
) -> None:
    """Hash every file again. What is damaged in the cache is removed."""
    from sharkbench.store.cache import Cache, cache_root
    from sharkbench.store.maintenance import verify_cache, verify_remote
    from sharkbench.store.remotes import open_remote
    from sharkbench.store.tank import Tank

    with Cache(cache_root()) as cache:
        verified = verify_remote(Tank(cache, open_remote(url, given["offline"]))) if url else verify_cache(cache)
    print(printable(str(verified)))
    if verified.faults:
        raise typer.Exit(VERDICT)


@app.command("gc")
@options.takes()
def collect_garbage(
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="What the cache may keep, such as 20GB, or 0.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only says what would go.")] = False,
) -> None:
    """Prune the cache: the least recently used first, and never what is in use."""
    from sharkbench.files import size_text
    from sharkbench.store.cache import Cache, cache_root
    from sharkbench.store.maintenance import parse_size, prune

    pruned = prune(Cache(cache_root()), limit := parse_size(max_size), dry_run)
    removed = f"{'Would remove' if dry_run else 'Removed'} {pruned.removed} entries and records"
    in_use = ", which is in use" * (pruned.size > limit)
    print(f"{removed}, and {size_text(pruned.freed)}. That leaves {size_text(pruned.size)}{in_use}.")
    if pruned.builds:
        print(printable(f"Among them are builds of {', '.join(pruned.builds)}."))
