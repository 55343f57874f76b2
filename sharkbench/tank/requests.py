"""From the names and the suite that a tank command is given to its requests."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharkbench.catalog import Catalog
from sharkbench.catalog.paths import WHERE_PATHS_START, is_path
from sharkbench.catalog.reading import mistake
from sharkbench.core.case import PATH_FIELDS, flag_for, local_path, only_given
from sharkbench.core.tasks import TRAINED_TASKS
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.pipeline.run import open_run
from sharkbench.processing.items import listed as each_of
from sharkbench.request.settings import Settings, catalog_of, parse_options, parse_request
from sharkbench.sources import architectures, ops, torchvision
from sharkbench.sources.diffusion import RANDOM_ADAPTERS
from sharkbench.sources.onnx import node_tests

# A catalog is data that people pass around, so it cannot say these.
NOT_IN_SUITES = ("trust_remote_code", "catalog", "iree")


@dataclass(frozen=True)
class Requests:
    """The models of one command. `options` are the suite's, overridden by those that were given."""

    models: list[str]
    options: dict[str, Any]
    settings: Settings
    catalog: Catalog
    suite: str | None = None


def gather_requests(
    models: list[str], suite: str | None, given: dict[str, Any], listed: Callable[[str], list[str]] | None = None
) -> Requests:
    """Expands the suite, and merges its options. `listed` gives every model of a kind, in place of their library."""
    if any("://" in model for model in models):
        raise RequestError(
            "A URL is no model's name. A tank's URL comes first in tank push, and after --from elsewhere."
        )
    options = only_given(given)
    settings = parse_request("", options)[1]
    catalog = catalog_of(settings)
    if suite:
        own, key = catalog.suite(suite), f"suites.{suite}.options"
        if refused := [name for name in NOT_IN_SUITES if name in own.options]:
            raise mistake(own.file, f"{key}.{refused[0]}", "a suite cannot set it. Give it on the command line")
        try:
            parse_request("", own.options)
        except (RequestError, TypeError, AttributeError) as error:
            advice = str(error) if isinstance(error, RequestError) else "a value has the wrong type. Write it as text"
            raise mistake(own.file, key, advice) from error
        options = with_whole_paths(own.options, own.file.parent) | options
        settings = parse_request("", options)[1]
        models = [*models, *catalog.members(suite, listed or (lambda kind: installed(kind, settings)))]
    return Requests(list(dict.fromkeys(models)), options, settings, catalog, suite)


def with_whole_paths(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With each option that names a file as read in `folder`."""

    def whole(name: str, path: str) -> str:
        return str(folder / Path(path).expanduser()) if _names_file(name, path) else path

    return options | {
        name: whole(name, given) if isinstance(given, str) else [whole(name, path) for path in given]
        for name, given in options.items()
        if name in PATH_FIELDS and given
    }


def require_files(requests: Requests) -> None:
    """Refuses a mistyped path before any work. Later it would be one model's failure, and pass for a regression."""
    suite = requests.catalog.suite(requests.suite) if requests.suite else None
    of_suite = with_whole_paths(suite.options, suite.file.parent) if suite else {}
    for name, given in ((name, requests.options[name]) for name in PATH_FIELDS if requests.options.get(name)):
        for path in each_of(given):
            if _names_file(name, path) and not Path(path).expanduser().exists():
                if suite and of_suite.get(name) == given:
                    key = f"suites.{requests.suite}.options.{name}"
                    raise mistake(suite.file, key, f"there is no file {path}. {WHERE_PATHS_START}")
                raise RequestError(f"{flag_for(name)} {path}: there is no such file.")
    for model in requests.models:
        if entry := requests.catalog.entry_for(model):
            inputs = entry.inputs and parse_options(model, requests.options)[0][0].inputs
            if inputs and not Path(inputs).expanduser().exists():
                advice = f"there is no file {inputs}. {WHERE_PATHS_START}"
                raise mistake(entry.file, f"models.inputs ({entry.id})", advice)


def require_models(models: list[str]) -> None:
    """Refuses a MODEL that is a path, and leads nowhere."""
    if missing := [model for model in models if is_path(model, Path()) and not local_path(model)]:
        raise RequestError(f"{missing[0]}: there is no such file or folder.")


def _names_file(name: str, value: str) -> bool:
    return not (name == "ip_adapter" and value in RANDOM_ADAPTERS)


def installed(kind: str, settings: Settings) -> list[str]:
    """The MODEL of every architecture, op or model of torchvision."""
    package = {"op": "expecttest", "onnx-op": "onnx", "torchvision": kind}.get(kind, "transformers")
    require((package, "torch"), f"A suite of every {kind}")
    with open_run(settings) as run:
        if kind == "op":
            return run.ask(("torch", "torch._dynamo", ops.DATABASE), ops.op_models)
        if kind == "onnx-op":
            return run.ask(("onnx",), node_tests.node_test_models)
        if kind == "torchvision":
            return [torchvision.PREFIX + name for name in run.ask(("torch", kind), torchvision.model_tasks)]
        tasks = tuple(TRAINED_TASKS) if kind == "trainable" else ()
        return [architectures.PREFIX + name for name in run.ask(("torch",), architectures.model_types, tasks)]
