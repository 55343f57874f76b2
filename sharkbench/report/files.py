"""Writes Results to the files that the user asked for."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sharkbench.core.errors import RequestError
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


FORMATS: dict[str, Callable[[list[Result]], str]] = {"json": to_json, "csv": to_csv, "markdown": to_markdown}


class ReportFiles:
    """Takes its options out of `options`, and refuses a bad path before the run rather than after it."""

    def __init__(self, options: dict[str, Any]) -> None:
        given = {name: options.pop(name, None) for name in FORMATS}
        self._paths = {name: Path(path).expanduser() for name, path in given.items() if path is not None}
        for name, path in self._paths.items():
            nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
            if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
                raise RequestError(f"--{name} {path} cannot be written. Give the name of a file in a writable folder.")
        if len({path.resolve() for path in self._paths.values()}) < len(self._paths):
            raise RequestError("Two reports would go to the same file. Give each its own.")

    def __bool__(self) -> bool:
        return bool(self._paths)

    def write(self, results: list[Result], **more: Any) -> None:
        """`more` holds further fields for the JSON."""
        writers = FORMATS | {"json": lambda results: to_json(results, **more)}
        for name, path in self._paths.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(writers[name](results), encoding="utf-8", newline="")
            except OSError as error:
                raise RequestError(f"--{name} {path} cannot be written: {error.strerror}.") from error
