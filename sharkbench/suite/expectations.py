"""Holds each Case's status against what is expected of it, and rewrites the file of expectations."""

import itertools
import os
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharkbench.catalog import HERE, TANK, Catalog
from sharkbench.catalog.reading import read_catalog_file, text_of
from sharkbench.catalog.schema import FORMAT_VERSION, ExpectedFailure
from sharkbench.errors import RequestError
from sharkbench.errors.symptom import WRONG_NUMBERS, headline, telling_piece
from sharkbench.suite.causes import cause_of
from sharkbench.suite.night import Expected, Finding, Outcome

OURS, SECTION = TANK / "expectations.toml", "expected_failures"
AXES = ("targets", "recipes", "precisions")
NEEDS_DEVICE = ("run", "check")
# A target, a recipe and a precision.
Setting = tuple[str, ...]


@dataclass(frozen=True)
class Expectations:
    path: Path
    failures: list[ExpectedFailure]

    def of(self, outcome: Outcome) -> list[ExpectedFailure]:
        """Those that this outcome can bear out or refute. A skip refutes nothing."""
        return [
            each
            for each in self.failures
            if each.covers(outcome.planned.names, outcome.planned.case)
            and outcome.state != "skipped"
            and not (outcome.state == "compiled" and each.stage in NEEDS_DEVICE)
            and not (outcome.state == "unproven" and each.stage == "check")
        ]


def open_expectations(file: str | None, catalog: Catalog, will_update: bool = False) -> Expectations:
    """A team's file takes the place of all others."""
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


def judge_statuses(outcomes: list[Outcome], expectations: Expectations) -> list[tuple[Expected | None, Finding | None]]:
    # An expectation is of a model, so one that fails at any of its shapes bears it out.
    failing = {_subject(outcome) for outcome in outcomes if outcome.failure}
    return [
        (None, None) if not outcome.failure and _subject(outcome) in failing else _judge(outcome, expectations)
        for outcome in outcomes
    ]


def _judge(outcome: Outcome, expectations: Expectations) -> tuple[Expected | None, Finding | None]:
    expected, failure = expectations.of(outcome), outcome.failure
    if not failure:
        text = expected and f"It was expected to fail at {expected[0].stage}: {expected[0].cause}"
        return None, Finding(kind="unexpected pass", text=text) if text else None
    if met := [each for each in expected if _meets(outcome, each)]:
        return Expected(cause=met[0].cause, fault=met[0].fault), None
    now = f"fails at {failure.stage}: {failure.headline}"
    if outcome.state == "fallback":
        now = f"falls back to {outcome.result.recipe}, as {outcome.planned.case.recipe} {now}"
    kind = "new fallback" if outcome.state == "fallback" else "new failure"
    if same_stage := [each for each in expected if each.stage == failure.stage]:
        text = f"It {now} Expected there: {same_stage[0].cause}"
        if not same_stage[0].error:
            text += " That entry names no message. If it is this failure, run with --update-expectations."
        return None, Finding(kind=kind, text=text, is_worse=True)
    if expected:
        text = f"It was expected to fail at {expected[0].stage}, and {now}"
        return None, Finding(kind="another stage", text=text, is_worse=True)
    return None, Finding(kind=kind, text=f"It {now}", is_worse=True)


def _meets(outcome: Outcome, expected: ExpectedFailure) -> bool:
    failure = outcome.failure
    return failure is not None and expected.is_met_by(failure.stage, failure.error, failure.is_wrong)


def _subject(outcome: Outcome) -> tuple[str, Setting]:
    case = outcome.planned.case
    return outcome.planned.names[0], (case.target, case.recipe, case.precision)


def update_expectations(path: Path, outcomes: list[Outcome]) -> Expectations:
    """Changes only what these outcomes refute or add. Other entries, and comments, stay as they are."""
    import tomlkit

    document = tomlkit.parse(text_of(path) if path.exists() else f"format_version = {FORMAT_VERSION}\n")
    before = Expectations(path, read_catalog_file(path).expected_failures if path.exists() else [])
    tables, kept, added = list(document.get(SECTION, [])), [], []
    for table, entry in zip(tables, before.failures, strict=True):
        models, parts = _without_refuted(entry, outcomes)
        added += parts
        if models != entry.models:
            table["models"] = _listed(models)
        kept += [table] * bool(models)
    for outcome in outcomes:
        if (failure := outcome.failure) and not any(_meets(outcome, each) for each in before.of(outcome)):
            told = {
                "cause": cause_of(failure),
                "stage": failure.stage,
                "fault": "unknown",
                "error": WRONG_NUMBERS if failure.is_wrong else telling_piece(failure.error) or headline(failure.error),
            }
            known = [
                each.model_dump(include=set(told))
                for each in before.failures
                if each.error not in ("", WRONG_NUMBERS) and _meets(outcome, each)
            ]
            known += [
                told | each.model_dump(include={"cause", "fault"})
                for each in before.of(outcome)
                if not each.error and each.stage == failure.stage != "check"
            ]
            name, setting = _subject(outcome)
            added.append({**[*known, told][0], **_axes(setting), "models": [name]})
    for entry_data in added:
        _add(kept, entry_data)
    section = tomlkit.aot()
    for table in kept:
        section.append(table if isinstance(table, tomlkit.items.Table) else tomlkit.item(table.unwrap()))
    document[SECTION] = section
    _replace(path.resolve(), tomlkit.dumps(document))
    return Expectations(path, read_catalog_file(path).expected_failures)


def _without_refuted(entry: ExpectedFailure, outcomes: list[Outcome]) -> tuple[list[str], list[dict[str, Any]]]:
    """The models that it still holds for wholly, and entries for those that it holds for in part."""
    alone = Expectations(Path(), [entry])
    borne_out: dict[str, dict[Setting, bool]] = defaultdict(dict)
    for outcome in filter(alone.of, outcomes):
        case = outcome.planned.case
        setting = (case.target if case.target in entry.targets else case.backend, case.recipe, case.precision)
        for model in (model for model in entry.models if model.lower() in outcome.planned.names):
            borne_out[model][setting] = borne_out[model].get(setting) or _meets(outcome, entry)
    whole = [model for model in entry.models if all(borne_out[model].values())]
    told = entry.model_dump(exclude={*AXES, "models"})
    return whole, [
        {**told, **_axes(setting), "models": [model]}
        for model in entry.models
        for setting in itertools.product(entry.targets, entry.recipes, entry.precisions)
        if model not in whole and borne_out[model].get(setting, True)
    ]


def _axes(setting: Setting) -> dict[str, list[str]]:
    return {axis: [value] for axis, value in zip(AXES, setting, strict=True)}


def _add(tables: list[Any], entry: dict[str, Any]) -> None:
    import tomlkit

    def apart_from_models(data: dict[str, Any]) -> dict[str, Any]:
        return ExpectedFailure.model_validate(data).model_dump(exclude={"models"})

    for table in tables:
        if apart_from_models(table.unwrap()) == apart_from_models(entry):
            table["models"] = _listed(sorted({*table["models"], *entry["models"]}))
            return
    tables.append(tomlkit.item({name: value for name, value in entry.items() if value}))


def _listed(models: list[str]) -> Any:
    import tomlkit

    listed = tomlkit.array()
    listed.extend(models)
    return listed.multiline(len(models) > 2)


def _replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        partial.write_text(text, encoding="utf-8")
        read_catalog_file(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
