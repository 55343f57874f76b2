"""Writes Results to the files that the user asked for."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.artifacts.readme import README_FILE
from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.manifest import GOLDEN_FOLDER, MANIFEST_FILE, MODULE_FILE, PROCESSOR_FOLDER
from sharkbench.core.program import MLIR_FILE
from sharkbench.core.result import Result
from sharkbench.engines import ort
from sharkbench.errors import RequestError
from sharkbench.files.outputs import require_replaceable
from sharkbench.machine.environment import environment
from sharkbench.machine.packages import require
from sharkbench.processing.items import listed
from sharkbench.report.markdown import to_markdown
from sharkbench.report.spreadsheet import to_csv
from sharkbench.report.table import Table
from sharkbench.reproducers import document as reproducer

SCHEMA = 1
# What a format needs beyond the packages that `bench` does.
PACKAGES = {"markdown": ("tabulate",), "html": ("jinja2",)}
READ_OPTIONS = ("data", "calibration", "inputs", "text_file", "image", "audio", "ip_adapter", "catalog", "expectations")
OUTPUT_NAMES = (
    MANIFEST_FILE, README_FILE, MODULE_FILE, WEIGHTS_FILE, MLIR_FILE, GOLDEN_FOLDER, PROCESSOR_FOLDER, *ort.FILES,
    *reproducer.FILES,
)  # fmt: skip


def to_json(results: list[Result], **more: Any) -> str:
    return json_document(environment(), [result.to_json() for result in results], **more)


def json_document(environment: dict[str, Any], results: list[dict[str, Any]], **more: Any) -> str:
    document = {"schema": SCHEMA, "environment": environment, "results": results, **more}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def to_html(results: list[Result], shown: list[Table] | None = None) -> str:
    from sharkbench.report.html.page import to_page

    return to_page(results, shown)


FORMATS: dict[str, Callable[..., str]] = {
    "json": to_json, "csv": to_csv, "markdown": to_markdown, "html": to_html,
}  # fmt: skip


class ReportFiles:
    """Takes its options out of `options`, and refuses a bad path before the run rather than after it.

    `inputs` are the command's files that no option names. `output` is the folder that it will fill.
    """

    def __init__(self, options: dict[str, Any], *inputs: str | Path | None, output: Path | None = None) -> None:
        self._paths = claim_paths(options, FORMATS, inputs)
        for name, path in self._paths.items():
            if output and _would_clash(path.resolve(), output.expanduser().resolve()):
                raise RequestError(f"--{name} would overwrite {path}, which -o writes. Give it another file.")

    def __bool__(self) -> bool:
        return bool(self._paths)

    def write(self, results: list[Result], shown: list[Table] | None = None, **more: Any) -> None:
        """`shown` takes the place of the Results' own tables, and `more` holds further fields for the JSON."""
        writers = FORMATS | {name: partial(FORMATS[name], shown=shown) for name in PACKAGES}
        writers["json"] = partial(to_json, **more)
        for name, path in self._paths.items():
            write_report(name, path, writers[name](results))


def claim_paths(
    options: dict[str, Any], formats: Iterable[str], inputs: Iterable[str | Path | None] = ()
) -> dict[str, Path]:
    given = {name: options.pop(name, None) for name in formats}
    paths = {name: Path(path).expanduser() for name, path in given.items() if path is not None}
    named = (each for name in READ_OPTIONS if options.get(name) for each in listed(options[name]))
    read = [*inputs, *(each for each in named if isinstance(each, (str, Path)))]
    for name, path in paths.items():
        require(PACKAGES.get(name, ()), f"--{name}")
        require_replaceable(path, name, f"--{name}", read)
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise RequestError("Two reports would go to the same file. Give each its own.")
    return paths


def _would_clash(path: Path, output: Path) -> bool:
    return output.is_relative_to(path) or any(path.is_relative_to(output / name) for name in OUTPUT_NAMES)


def write_report(option: str, path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise RequestError(f"--{option} {path} cannot be written: {error.strerror}.") from error
