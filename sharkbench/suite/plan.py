"""Expands a request into its Cases, each with the command that runs it again."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sharkbench.catalog import Catalog
from sharkbench.core.case import only_given, require_count
from sharkbench.core.manifest import Manifest
from sharkbench.errors import RequestError
from sharkbench.files import hash_value
from sharkbench.machine.packages import installed_version
from sharkbench.machine.resources import default_threads
from sharkbench.request.commands import command_line
from sharkbench.request.settings import Settings, parse_options, parse_request
from sharkbench.sources import is_artifact
from sharkbench.suite.night import Planned, Request
from sharkbench.tank.building import MAX_JOBS
from sharkbench.tank.requests import gather_requests, require_files, require_models, with_whole_paths
from sharkbench.text import encodable
from sharkbench.toolchains.lookup import pinned

DEFAULT_RECIPE, NO_SUITE = "stock", "ad-hoc"
MAX_SHARDS, MAX_CHANGE = 1000, 1000


@dataclass(frozen=True)
class SuitePlan:
    """`everything` is the whole suite, and `chosen` is what --shard and --case leave of it."""

    request: Request
    settings: Settings
    catalog: Catalog
    suite: str
    options_hash: str
    everything: list[Planned]
    chosen: list[Planned]


def make_plan(request: Request) -> SuitePlan:
    request = _checked(request)
    requests = gather_requests(request.models, request.suite, request.options)
    require_models([model for model in request.models if not requests.catalog.find(model)])
    require_files(requests)
    if "jobs" not in request.model_fields_set and request.suite and requests.catalog.suite(request.suite).parallel:
        request = request.updated(jobs=min(default_threads(), MAX_JOBS))
    options = {"recipe": DEFAULT_RECIPE, **requests.options}
    targets = request.targets or [options.get("target", "cpu")]
    everything: dict[str, Planned] = {}
    for model in requests.models:
        for target in targets:
            cases = parse_options(model, {"recipe": _default_recipe(model), **requests.options, "target": target})[0]
            for case in cases:
                names = list(map(encodable, requests.catalog.names_in(model, case.model)))
                label = names[0] if "/" in case.model and not _is_hub_id(case.model) else model
                label += f" ({case.shape_label})" * (len(cases) > 1 and cases[0].model == cases[-1].model)
                command = _command(request, model, case.id, case.target)
                everything.setdefault(case.id, Planned(case=case, names=names, label=label, command=command))
    blank = [case.id for target in targets for case in parse_request("", {**options, "target": target})[0]]
    # What tune stored on one machine would make its nights unlike another's.
    settings = replace(requests.settings, engines=("iree",), ignore_tune=True, tests_compiler=True)
    planned = _disambiguated(list(everything.values()))
    suite = request.suite.lower() if request.suite else NO_SUITE
    options_hash = hash_value([sorted(blank), sorted(request.models)])
    return SuitePlan(request, settings, requests.catalog, suite, options_hash, planned, _chosen(planned, request))


def shard_of(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip(), re.ASCII)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise RequestError(
            f"--shard is I/N, with I from 1 to N and N up to {MAX_SHARDS}, such as 1/4. It got {text!r}."
        )
    return int(match[1]), int(match[2])


def require_change(percent: float) -> None:
    if not 0 < percent <= MAX_CHANGE:
        raise RequestError(f"--min-change is in percent, above 0 and up to {MAX_CHANGE}, not {percent:g}.")


def _checked(request: Request) -> Request:
    """Validates it, and pins each path and version so that they mean the same later."""
    if not (request.models or request.suite):
        raise RequestError("Give --suite NAME, or name a MODEL. sharkbench tank list shows both.")
    require_count("jobs", request.jobs, MAX_JOBS)
    require_change(request.min_change)
    if request.machine is not None and not request.machine.strip():
        raise RequestError("--machine is empty. Give a name, or leave it out.")
    if request.machine and encodable(request.machine) != request.machine:
        raise RequestError("--machine is not UTF-8. Give another name.")
    if request.cases and (request.accept or request.shard):
        raise RequestError("A run with --case is not recorded, so it takes no --accept and no --shard. Leave one out.")
    options = only_given(request.options)
    if set(parse_request("", {"engines": options.pop("engines", ["iree"])})[1].engines) != {"iree"}:
        raise RequestError("A nightly run tests IREE alone. Drop --engines, or compare engines with compile-and-bench.")
    if iree := pinned(options.pop("iree", None), bool(options.get("offline"))):
        options["iree"] = iree
    options = with_whole_paths(options, Path.cwd())
    if catalog := options.get("catalog"):
        options["catalog"] = _absolute(catalog) if isinstance(catalog, str) else list(map(_absolute, catalog))
    targets = [target for each in request.targets for target in each.lower().replace(",", " ").split()]
    return request.updated(
        models=list(map(_absolute_model, request.models)),
        options=options,
        targets=list(dict.fromkeys(targets)),
        expectations=request.expectations and _absolute(request.expectations),
        shard=request.shard if request.shard is None else "{}/{}".format(*shard_of(request.shard)),
    )


def _default_recipe(model: str) -> str:
    """Stock, or an Artifact's own, since its Program is fixed. A damaged one is left for its Case to report."""
    with suppress(RequestError, OSError):
        if is_artifact(model):
            return Manifest.open(Path(model).expanduser()).recipe
    return DEFAULT_RECIPE


def _absolute_model(model: str) -> str:
    path, colon, function = model.rpartition(":") if ".py:" in model else (model, "", "")
    return f"{_absolute(path)}{colon}{function}" if path and Path(path).expanduser().exists() else model


def _is_hub_id(model: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", model)) and not Path(model).exists()


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _disambiguated(planned: list[Planned]) -> list[Planned]:
    """Labels models by their whole paths where two files or folders end in the same name."""
    owners: dict[str, set[str]] = {}
    for each in planned:
        owners.setdefault(each.names[0], set()).add(each.case.model)

    def by_path(each: Planned) -> Planned:
        label = each.label.replace(each.names[0], each.case.model, 1)
        return each.updated(names=[encodable(each.case.model.lower())], label=label)

    return [by_path(each) if len(owners[each.names[0]]) > 1 else each for each in planned]


def _chosen(planned: list[Planned], request: Request) -> list[Planned]:
    if request.shard:
        index, count = shard_of(request.shard)
        # By model, so that all targets of one share its Program.
        models = list(dict.fromkeys(each.names[0] for each in planned))
        if not (own := set(models[index - 1 :: count])):
            raise RequestError(
                f"Shard {request.shard} has no Case, as there are {len(models)} models. Use fewer shards."
            )
        return [each for each in planned if each.names[0] in own]
    wanted = {encodable(name.lower()): name for name in request.cases}
    known = {name for each in planned for name in (each.case.id, *each.names)}
    if unknown := [given for name, given in wanted.items() if name not in known]:
        raise RequestError(
            f"--case {unknown[0]} selects no Case. Give an id or a model of the report, with the options of that run."
        )
    return [each for each in planned if not wanted or wanted.keys() & {each.case.id, *each.names}]


def _command(request: Request, model: str, case_id: str, target: str) -> str:
    named = [model] if model in request.models else []
    options: dict[str, Any] = {"suite": request.suite, "case": case_id, "target": target}
    options |= {"iree": installed_version("iree-base-compiler"), **request.options, "rebuild": None}
    options |= request.model_dump(
        include={"expectations", "baseline", "machine", "status_only", "min_change"}, exclude_defaults=True
    )
    return command_line(["nightly", *named], options)
