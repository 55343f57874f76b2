"""Checks each Case's status against the expected failures (xfails), and updates the file that lists them."""

import itertools
import os
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from sharkbench.catalog import HERE, TANK, Catalog
from sharkbench.catalog.reading import read_catalog_file, text_of
from sharkbench.catalog.schema import FORMAT_VERSION, ExpectedFailure
from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.errors.symptom import WRONG_NUMBERS, telling_piece
from sharkbench.suite.causes import cause_of
from sharkbench.suite.changes import phrase
from sharkbench.suite.night import Expected, Finding, Outcome, Request

OURS, SECTION = TANK / "expectations.toml", "expected_failures"
AXES = ("targets", "recipes", "precisions", "modes")
NEEDS_DEVICE = ("run", "check")
# A target, a recipe, a precision and a mode.
Setting = tuple[str, ...]


@dataclass(frozen=True)
class Expectations:
    path: Path
    failures: list[ExpectedFailure]

    def of(self, outcome: Outcome) -> list[ExpectedFailure]:
        """The expected failures that this outcome can confirm or refute. A skip refutes nothing."""
        return [
            each
            for each in self.failures
            if each.covers(outcome.planned.names, outcome.planned.case)
            and outcome.state != "skipped"
            and not (outcome.state == "compiled" and each.stage in NEEDS_DEVICE)
            and not (outcome.state == "unproven" and each.stage == "check")
        ]


def open_expectations(file: str | None, catalog: Catalog, will_update: bool = False) -> Expectations:
    """Reads a team's `file`, or else the catalog's expected failures."""
    if file is None:
        has_more = will_update and catalog.expected_failures != read_catalog_file(OURS).expected_failures
        if has_more or (will_update and OURS.is_relative_to(HERE)):
            raise RequestError("--update-expectations needs a file of your own here. Add --expectations FILE.")
        path, failures = OURS, catalog.expected_failures
    elif (path := Path(file)).exists():
        failures = read_catalog_file(path).expected_failures
    elif will_update:
        failures = []
    else:
        raise RequestError(f"--expectations {file} does not exist. Correct it, or make it with --update-expectations.")
    if will_update and not os.access(next(each for each in path.parents if each.exists()), os.W_OK):
        raise RequestError(f"{path} cannot be written. Give --expectations a file in a writable folder.")
    return Expectations(path, failures)


def needs_own_file(request: Request) -> bool:
    """Whether --update-expectations may be refused without --expectations."""
    return not request.expectations and (OURS.is_relative_to(HERE) or "catalog" in request.options)


def judge_statuses(outcomes: list[Outcome], expectations: Expectations) -> list[tuple[Expected | None, Finding | None]]:
    # An expected failure is of a model, so a failure at any of its shapes confirms it.
    failing = {_model_and_setting(outcome) for outcome in outcomes if outcome.failure}
    return [
        (None, None)
        if not outcome.failure and _model_and_setting(outcome) in failing
        else _judge(outcome, expectations)
        for outcome in outcomes
    ]


def _judge(outcome: Outcome, expectations: Expectations) -> tuple[Expected | None, Finding | None]:
    expected, failure = expectations.of(outcome), outcome.failure
    if not failure:
        text = expected and f"Gets past {expected[0].stage}, where it was expected to fail: {expected[0].cause}"
        return None, Finding(kind="unexpected pass", text=text) if text else None
    if met := [each for each in expected if _meets(outcome, each)]:
        return Expected(cause=met[0].cause, fault=met[0].fault), None
    now, kind = f"{phrase(outcome)}: {failure.headline}", "new failure"
    if outcome.state == "fallback":
        why = f"{outcome.planned.case.recipe} fails at {failure.stage}: {failure.headline}"
        now, kind = f"{phrase(outcome)}, as {why}", "new fallback"
    text = now[0].upper() + now[1:]
    if same_stage := [each for each in expected if each.stage == failure.stage]:
        text += f" Expected there: {same_stage[0].cause}"
        if not same_stage[0].error:
            text += " That entry names no message. If it is this failure, run with --update-expectations."
    elif expected:
        kind, text = "another stage", f"Expected to fail at {expected[0].stage}; now {now}"
    return None, Finding(kind=kind, text=text, is_worse=True)


def _meets(outcome: Outcome, expected: ExpectedFailure) -> bool:
    failure = outcome.failure
    return failure is not None and expected.is_met_by(failure.stage, failure.error, failure.is_wrong)


def _model_and_setting(outcome: Outcome) -> tuple[str, Setting]:
    case = outcome.planned.case
    return outcome.planned.names[0], (case.target, case.recipe, case.precision, case.mode)


def update_expectations(path: Path, outcomes: list[Outcome]) -> Expectations:
    """Makes the file match these outcomes. Other entries, and comments, stay as they are."""
    document = tomlkit.parse(text_of(path) if path.exists() else f"format_version = {FORMAT_VERSION}\n")
    before = Expectations(path, read_catalog_file(path).expected_failures if path.exists() else [])
    tables, kept, added = list(document.get(SECTION, [])), [], []
    for table, entry in zip(tables, before.failures, strict=True):
        models, parts = _without_refuted(entry, outcomes)
        added += parts
        if models != entry.models:
            table["models"] = _listed(models)
        kept += [table] * bool(models)
    added += [_entry_for(each, before) for each in outcomes if each.failure and not _judge(each, before)[0]]
    for entry_data in added:
        _add(kept, entry_data)
    section = tomlkit.aot()
    for table in kept:
        section.append(table if isinstance(table, tomlkit.items.Table) else tomlkit.item(table.unwrap()))
    document[SECTION] = section
    _write_validated(path.resolve(), tomlkit.dumps(document))
    return Expectations(path, read_catalog_file(path).expected_failures)


def _entry_for(outcome: Outcome, before: Expectations) -> dict[str, Any]:
    """Describes an unexpected failure, with the cause and the fault of an entry that knows it, if there is one."""
    failure, (name, setting) = outcome.failure, _model_and_setting(outcome)
    assert failure
    error = WRONG_NUMBERS if failure.is_wrong else telling_piece(failure.error) or failure.headline
    entry = {"cause": cause_of(failure), "stage": failure.stage, "fault": "unknown", "error": error}
    alike = [each for each in before.failures if each.error not in ("", WRONG_NUMBERS) and _meets(outcome, each)]
    vague = [each for each in before.of(outcome) if not each.error and each.stage == failure.stage != "check"]
    if known := alike or vague:
        entry |= known[0].model_dump(include=set(entry) if alike else {"cause", "fault"})
    return {**entry, **_axes(setting), "models": [name]}


def _without_refuted(entry: ExpectedFailure, outcomes: list[Outcome]) -> tuple[list[str], list[dict[str, Any]]]:
    """The models that it still holds for wholly, and entries for those that it holds for in part."""
    alone = Expectations(Path(), [entry])
    confirmed: dict[str, dict[Setting, bool]] = defaultdict(dict)
    for outcome in filter(alone.of, outcomes):
        case = outcome.planned.case
        target = case.target if case.target in entry.targets else case.backend
        setting = (target, case.recipe, case.precision, case.mode)
        for model in (model for model in entry.models if model.lower() in outcome.planned.names):
            confirmed[model][setting] = confirmed[model].get(setting) or _meets(outcome, entry)
    whole = [model for model in entry.models if all(confirmed[model].values())]
    shared = entry.model_dump(exclude={*AXES, "models"})
    return whole, [
        {**shared, **_axes(setting), "models": [model]}
        for model in entry.models
        for setting in itertools.product(entry.targets, entry.recipes, entry.precisions, entry.modes)
        if model not in whole and confirmed[model].get(setting, True)
    ]


def _axes(setting: Setting) -> dict[str, list[str]]:
    """Inference goes without saying."""
    return {axis: [value] for axis, value in zip(AXES, setting, strict=True) if value != Case.mode}


def _add(tables: list[Any], entry: dict[str, Any]) -> None:
    def apart_from_models(data: dict[str, Any]) -> dict[str, Any]:
        return ExpectedFailure.model_validate(data).model_dump(exclude={"models"})

    for table in tables:
        if apart_from_models(table.unwrap()) == apart_from_models(entry):
            table["models"] = _listed(sorted({*table["models"], *entry["models"]}))
            return
    tables.append(tomlkit.item({name: value for name, value in entry.items() if value}))


def _listed(models: list[str]) -> Any:
    listed = tomlkit.array()
    listed.extend(models)
    return listed.multiline(len(models) > 2)


def _write_validated(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        partial.write_text(text, encoding="utf-8")
        read_catalog_file(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
