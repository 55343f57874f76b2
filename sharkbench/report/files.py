"""Writes Results to the files that the user asked for."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from sharkbench.core.errors import RequestError
from sharkbench.core.files import is_writable
from sharkbench.core.result import Result
from sharkbench.pipeline.environment import environment
from sharkbench.report.markdown import to_markdown
from sharkbench.report.spreadsheet import to_csv

SCHEMA = 1


def to_json(results: list[Result], **more: Any) -> str:
    document = {
        "schema": SCHEMA,
        "environment": environment(),
        "results": [result.to_json() for result in results],
        **more,
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def to_html(results: list[Result]) -> str:
    from sharkbench.report.html.page import to_page

    return to_page(results)


FORMATS: dict[str, Callable[[list[Result]], str]] = {
    "json": to_json, "csv": to_csv, "markdown": to_markdown, "html": to_html,
}  # fmt: skip


class ReportFiles:
    """Takes its options out of `options`, and refuses a bad path before the run rather than after it."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._paths = claim_paths(options, FORMATS)

    def __bool__(self) -> bool:
        return bool(self._paths)

    def write(self, results: list[Result], **more: Any) -> None:
        """`more` holds further fields for the JSON."""
        writers = FORMATS | {"json": lambda results: to_json(results, **more)}
        for name, path in self._paths.items():
            write_report(name, path, writers[name](results))


def claim_paths(options: dict[str, Any], formats: Iterable[str]) -> dict[str, Path]:
    given = {name: options.pop(name, None) for name in formats}
    paths = {name: Path(path).expanduser() for name, path in given.items() if path is not None}
    for name, path in paths.items():
        if not is_writable(path, as_folder=False):
            raise RequestError(f"--{name} {path} cannot be written. Give the name of a file in a writable folder.")
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise RequestError("Two reports would go to the same file. Give each its own.")
    return paths


def write_report(option: str, path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise RequestError(f"--{option} {path} cannot be written: {error.strerror}.") from error
