"""From the names and the suite that a tank command is given to its requests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sharkbench.catalog import Catalog
from sharkbench.catalog.reading import mistake
from sharkbench.core.case import only_given
from sharkbench.core.tasks import TRAINED_TASKS
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import Settings, catalog_of, parse_request
from sharkbench.sources import architectures, ops, torchvision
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
        options = own.options | options
        settings = parse_request("", options)[1]
        models = [*models, *catalog.members(suite, listed or (lambda kind: installed(kind, settings)))]
    return Requests(list(dict.fromkeys(models)), options, settings, catalog, suite)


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
