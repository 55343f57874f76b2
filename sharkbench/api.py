"""The Python functions that build and time. Their options are the command line's, with underscores."""

import os
import warnings
from pathlib import Path
from typing import Any

from sharkbench.core.result import Result
from sharkbench.errors import RequestError, StageError
from sharkbench.pipeline import jobs
from sharkbench.report.files import ReportFiles
from sharkbench.report.notebook import Results
from sharkbench.report.table import tables
from sharkbench.request.commands import LIVE_MODULE_PREFIX
from sharkbench.request.settings import parse_one_shape, parse_options


def compile_and_bench(model: Any, **options: Any) -> Results:
    """Builds, checks and times every engine. `model` is what the command line takes, or (module, inputs).

    An engine that fails is a Result. A request that cannot be served raises RequestError. Each note is a warning.
    """
    name, live = _name_and_module(model)
    reports = ReportFiles(options, name)
    results = jobs.compile_and_bench(*parse_options(name, options), live)
    reports.write(results)
    _warn(results)
    return Results(results, tables(results))


def evaluate(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Scores and times every engine and precision on the rows of `data`. Writes the `recommended` one to `output`."""
    from sharkbench.evaluation import job
    from sharkbench.evaluation.request import Request
    from sharkbench.report.evaluation import evaluation_tables

    if not isinstance(model, (str, os.PathLike)):
        raise RequestError("evaluate needs the model's tokenizer or processor. Give its name, or its saved folder.")
    name, folder, options = (
        os.fspath(model),
        None if output is None else Path(output).expanduser(),
        options | {"data": data},
    )
    reports, request = ReportFiles(options, name, output=folder), Request.taken_from(options)
    evaluation = job.evaluate(*parse_one_shape(job.COMMAND, name, options), request, folder)
    reports.write(evaluation.results, evaluation_tables(evaluation), evaluation=evaluation.to_json())
    _warn(
        evaluation.results, *evaluation.notes, *[f"Nothing was written to {folder}."] * (folder != evaluation.written)
    )
    return Results(evaluation.results, evaluation_tables(evaluation, is_brief=True), evaluation.recommended)


def compile(model: Any, output: str | os.PathLike[str], *, engine: str = "iree", **options: Any) -> Path:
    """Writes a checked Artifact, and warns of each note. Raises StageError if it fails to build or is wrong."""
    name, live = _name_and_module(model)
    folder = Path(output).expanduser()
    reports = ReportFiles(options, name, output=folder)
    if "engines" in options:
        raise RequestError("compile writes one engine's files. Use engine=, not engines=.")
    result = jobs.compile_to(folder, *parse_one_shape("compile", name, {**options, "engines": [engine]}), live)
    reports.write([result])
    if result.is_failure:
        error = StageError(str(result.stage), str(result.error), ending=result.ending, kind=result.error_kind)
        for note in result.notes:
            error.add_note(note)
        raise error
    _warn([result])
    return folder


def _warn(results: list[Result], *more: str) -> None:
    said = [*more, *(note for result in results for note in result.notes)]
    for result in results:
        if result.status == "compiled":
            said.append(f"The {result.engine} build was never checked. {result.error}")
        elif result.outcome == "unproven":
            said.append(f"The {result.engine} build is unproven, since its check could not have failed.")
    for message in dict.fromkeys(said):
        warnings.warn(message, stacklevel=3)


def _name_and_module(model: Any) -> tuple[str, object | None]:
    if isinstance(model, (str, os.PathLike)):
        return os.fspath(model), None
    if isinstance(model, (tuple, list)) and len(model) == 2:
        return f"{LIVE_MODULE_PREFIX}{type(model[0]).__name__}>", tuple(model)
    raise RequestError(f"model is a name, a path or (module, inputs), not a bare {type(model).__name__}.")
