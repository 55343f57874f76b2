"""What every command does around its work: progress on stderr, Results on stdout, and the exit status."""

import logging
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from sharkbench.errors import RequestError, missing_package, summarise
from sharkbench.errors.secrets import without_secrets
from sharkbench.text import printable

if TYPE_CHECKING:
    from sharkbench.core.result import Result
    from sharkbench.report.files import ReportFiles
    from sharkbench.report.nights.files import NightFiles
    from sharkbench.report.table import Table
    from sharkbench.suite.history.database import History
    from sharkbench.suite.review import Review

VERDICT, BAD_REQUEST, INTERRUPTED = 1, 2, 130


class _Progress(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._started = time.monotonic()

    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return f"[{time.monotonic() - self._started:5.1f}s] {prefix}{printable(without_secrets(record.getMessage()))}"


@contextmanager
def command(verbose: bool) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Progress())
    logger = logging.getLogger("sharkbench")
    level = logger.level
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:
        if verbose:
            print(without_secrets(traceback.format_exc()), end="", file=sys.stderr)
        message, status = _explain(error)
        print(printable(without_secrets(message)), file=sys.stderr)
        raise typer.Exit(status) from None
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def conclude(
    results: "list[Result]",
    reports: "ReportFiles",
    tables: "list[Table] | None" = None,
    in_files: "list[Table] | None" = None,
    **more: Any,
) -> None:
    """`tables` are printed in place of the Results' own, and likewise `in_files`. `more` is added to the JSON."""
    from sharkbench.report.terminal import print_results, print_tables

    try:
        reports.write(results, in_files, **more)
    finally:
        if tables:
            print_tables(tables)
        else:
            print_results(results)
    if any(result.is_failure for result in results):
        raise typer.Exit(VERDICT)


def conclude_night(history: "History", review: "Review", files: "NightFiles") -> None:
    from sharkbench.report.nights.tables import review_tables
    from sharkbench.report.terminal import print_tables

    try:
        files.write(history, [review])
    finally:
        print_tables(review_tables(review))
    if review.is_worse:
        raise typer.Exit(VERDICT)


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED
    if isinstance(error, ModuleNotFoundError):
        error = missing_package(str(error.name), "This command")
    if isinstance(error, RuntimeError) and "home directory" in str(error):  # From Path.expanduser.
        error = RequestError("A path starts with ~ and the name of no user. Write ~/ for your own home.")
    if isinstance(error, (RequestError, OSError)):
        return f"error: {error}", BAD_REQUEST
    return (
        f"error: {summarise(error)}\nThis is a fault in sharkbench. Run again with --verbose to see where.",
        VERDICT,
    )
