"""The Python functions that build and time. Their options are the command line's, with underscores."""

import os
from pathlib import Path
from typing import Any

from sharkbench.core.errors import RequestError, StageError
from sharkbench.core.result import Result
from sharkbench.pipeline import jobs
from sharkbench.pipeline.commands import LIVE_MODULE_PREFIX
from sharkbench.pipeline.settings import parse_one_shape, parse_options
from sharkbench.report.files import ReportFiles


def compile_and_bench(model: Any, **options: Any) -> list[Result]:
    """Builds, checks and times every engine. `model` is what the command line takes, or (module, inputs).

    An engine that fails is a Result. A request that cannot be served raises RequestError.
    """
    reports = ReportFiles(options)
    name, live = _name_and_module(model)
    results = jobs.compile_and_bench(*parse_options(name, options), live)
    reports.write(results)
    return results


def compile(model: Any, output: str | os.PathLike[str], *, engine: str = "iree", **options: Any) -> Path:
    """Writes a checked Artifact to `output`. Raises StageError if it fails to build or is wrong."""
    reports = ReportFiles(options)
    name, live = _name_and_module(model)
    if "engines" in options:
        raise RequestError("compile writes one engine's files. Use engine=, not engines=.")
    folder = Path(output).expanduser()
    result = jobs.compile_to(folder, *parse_one_shape("compile", name, {**options, "engines": [engine]}), live)
    reports.write([result])
    if result.is_failure:
        raise StageError(str(result.stage), str(result.error))
    return folder


def _name_and_module(model: Any) -> tuple[str, object | None]:
    if isinstance(model, (str, os.PathLike)):
        return os.fspath(model), None
    if isinstance(model, (tuple, list)) and len(model) == 2:
        return f"{LIVE_MODULE_PREFIX}{type(model[0]).__name__}>", tuple(model)
    raise RequestError(f"model is a name, a path or (module, inputs), not a bare {type(model).__name__}.")
