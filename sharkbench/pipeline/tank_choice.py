"""Which of a tank's records answers a request."""

import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from sharkbench.catalog import Catalog
from sharkbench.core.case import (
    FILLED_FIELDS,
    LATE_FIELDS,
    PRIVATE_FIELDS,
    RANGES,
    REACH_FIELDS,
    SHAPE_FIELDS,
    UNHASHED,
    Case,
    flag_for,
)
from sharkbench.errors import RequestError, Unavailable
from sharkbench.machine.packages import installed_version
from sharkbench.pipeline.run import Run
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE, cpu_misfit, same_release
from sharkbench.runtime.device import choose_device
from sharkbench.store.records import Row

# Left out of a request, these may be anything. Any other option must then be at its default.
OPEN_FIELDS = ("recipe", *FILLED_FIELDS, *PRIVATE_FIELDS)
UNCOMPARED = (*LATE_FIELDS, "trust_remote_code", *UNHASHED)
MIN_DIGITS, MAX_SHOWN = 12, 8
PIN = "@sha256:"


@dataclass(frozen=True)
class Query:
    """A query. `case` is as it was given, `usual` has the catalog's defaults, and `named` are the explicit options."""

    names: list[str]
    case: Case
    usual: Case
    named: tuple[str, ...] = ()
    digest: str | None = None

    @classmethod
    def of(cls, case: Case, catalog: Catalog, named: tuple[str, ...] = ()) -> "Query":
        """The query for a Case, whose model may end in @sha256:DIGEST."""
        model, mark, digest = case.model.rpartition(PIN)
        if mark and not re.fullmatch(rf"[0-9a-fA-F]{{{MIN_DIGITS},64}}", digest):
            raise RequestError(
                f"A digest has {MIN_DIGITS} to 64 hexadecimal digits. Copy it from sharkbench tank list."
            )
        if (mark and not model) or re.search(rf"@[0-9a-f]{{{MIN_DIGITS},}}$", case.model):
            raise RequestError(f"{case.model} is no name. To pin a build, write NAME{PIN}DIGEST.")
        case = replace(case, model=model) if mark else case
        names = list(dict.fromkeys([catalog.names_of(case.model)[0], case.model.lower()]))
        return cls(names, case, catalog.applied(case), named, digest.lower() if mark else None)


def named_rows(rows: list[Row], query: Query) -> list[Row]:
    found = [row for row in rows if row.names[0] == query.names[0]]
    found = found or [row for row in rows if set(query.names) & set(row.names)]
    if len(owners := sorted({row.names[0] for row in found})) > 1 and not query.digest:
        raise RequestError(f"{query.case.model} may be {' or '.join(owners)}. Give the whole name.")
    return found


def matching_rows(rows: list[Row], query: Query) -> list[Row]:
    """The rows whose Program serves the request: the nearest to the defaults first, and of those the latest."""
    if not (found := named_rows(rows, query)):
        near = get_close_matches(query.names[-1], {name for row in rows for name in row.names}, 1)
        advice = f"Did you mean {near[0]}?" if near else "See what it has with: sharkbench tank list"
        raise Unavailable(f"The tank has no {query.case.model}. {advice}")
    if query.digest:
        found = [row for row in found if row.digest.startswith(query.digest)]
        if len(found) != 1:
            raise RequestError(
                f"The tank has {len(found)} records of {query.case.model} with the digest {query.digest}."
            )
    if not (matching := [row for row in found if not _differences(row, query)]):
        stored = dict.fromkeys(" ".join(_differences(row, query)) for row in found)
        raise Unavailable(
            f"The tank has {query.case.model} only with {'; or '.join(list(stored)[:MAX_SHOWN])}. "
            "Ask for that, or add this with: sharkbench tank build"
        )
    return sorted(matching, key=lambda row: _distance(row, query))


def choose(run: Run, rows: list[Row], query: Query, may_move: bool = False) -> tuple[Row, bool]:
    """A record, and whether its Artifact serves as it is. With `may_move`, a GPU here may stand in for the CPU."""
    matching = matching_rows(rows, query)
    is_open = may_move and "target" not in query.named
    if is_open and query.digest:
        return matching[0], _fits(run, matching[0], query, matching[0].case.backend)
    nearest = [row for row in matching if _distance(row, query)[0] == _distance(matching[0], query)[0]]
    nearest = of_latest_edition(nearest)
    if query.case.full_size:
        longest = max(map(_reach, nearest))
        nearest = [row for row in nearest if _reach(row) == longest]
    fitting = [row for row in nearest if _fits(run, row, query, query.case.target)]
    if is_open and not fitting:
        fitting = [row for row in nearest if row.case.backend != "cpu" and _runs_here(run, row, query)]
    if fitting:
        # The most features make the fastest code.
        return min(
            fitting, key=lambda row: (_distance(row, query), -len(row.fit.cpu_features if row.fit else ()))
        ), True
    return min(nearest, key=lambda row: (_distance(row, query), row.case.backend != query.case.backend)), False


def of_latest_edition(rows: list[Row]) -> list[Row]:
    """The rows with the latest weights. Which weights a machine gets must not depend on its CPU."""
    latest = max(rows, key=lambda row: row.time)
    return [row for row in rows if row.edition == latest.edition]


def revision_of(case: Case) -> str | None:
    """The Case's revision, or None for the Hub's default branch, however it was asked for."""
    return None if case.revision == "main" else case.revision


def _reach(row: Row) -> int:
    """The most tokens that a build takes, if their number may vary."""
    case = row.case
    if case.seq_range:
        return case.seq_range[1]
    timed = (case.prompt_len or 0) + (case.new_tokens or 0)
    return (case.max_prompt_len or 0) + (case.max_cache_len or timed)


def _request_of(row: Row) -> dict[str, Any]:
    return vars(row.case.redacted()) | {"recipe": row.recipe, "revision": revision_of(row.case)}


def _differences(row: Row, query: Query) -> list[str]:
    """The record's options, where they are not the request's."""
    stored, given = _request_of(row), {*query.case.changed_fields(), *query.named}
    # These two choose the weights, so where they are left out, they are the catalog's and no others.
    asked = vars(query.case.redacted()) | {"revision": revision_of(query.usual), "num_labels": query.usual.num_labels}
    if row.case.prompt_len and query.case.seq_len:  # --seq-len is another name for a prompt's length.
        asked |= {"prompt_len": query.case.seq_len, "seq_len": None}
        given.add("prompt_len")
    is_translated = row.case.capture == "onnx" and row.recipe == "tuned"
    if query.case.capture == "fx" and (row.case.model.lower().endswith((".onnx", ".pt", ".ts")) or is_translated):
        asked["capture"] = row.case.capture  # A saved graph has its own.
    if asked["num_beams"] == 1 and not stored["num_beams"]:
        asked["num_beams"] = None  # A greedy build need not say so.
    compared = [name for name in asked if name in given or not (query.digest or name in OPEN_FIELDS)]
    return [_spelt(name, stored[name]) for name in compared if name not in UNCOMPARED and asked[name] != stored[name]]


def _spelt(name: str, value: Any) -> str:
    if name == "num_labels" and value:
        return f"{flag_for(name)} {value}, whose head may be untrained"
    if not value or value is True:
        return f"{'no ' * (not value)}{flag_for(name)}"
    if isinstance(value, tuple):
        value = (":" if name in RANGES else ",").join(map(str, value))
    return f"{flag_for(name)} {value}"


def _distance(row: Row, query: Query) -> tuple[tuple[bool, int], bool]:
    stored, usual = _request_of(row), vars(query.usual)
    ignored = ("recipe", *PRIVATE_FIELDS, *REACH_FIELDS * query.case.full_size)
    apart = [name for name in OPEN_FIELDS if stored[name] != usual[name] and name not in ignored]
    # Where the catalog has no size, the model's own is unknown here, so any will do.
    counted = [name for name in apart if usual[name] is not None or name not in ("task", *SHAPE_FIELDS)]
    return ("task" in counted, len(counted)), row.recipe != query.case.recipe


def _fits(run: Run, row: Row, query: Query, target: str) -> bool:
    backend, _, wanted = target.partition(":")
    if run.toolchain or run.settings.tests_compiler:
        return False
    if not (fit := row.fit) or fit.backend != backend or not _has_runtime_and_flags(row, query):
        return False
    if wanted:
        return row.case.target == target or wanted in (fit.architecture, fit.cpu)
    # With no such device here, it is being fetched for another machine.
    return _runs_here(run, row, query) or (backend != "cpu" and not run.devices(backend))


def _runs_here(run: Run, row: Row, query: Query) -> bool:
    if not (fit := row.fit) or not _has_runtime_and_flags(row, query):
        return False
    if fit.backend == "cpu":
        return not cpu_misfit(fit.architecture, fit.cpu_features)
    return bool(choose_device(run.devices(row.case.backend), run.settings.device, fit.architecture))


def _has_runtime_and_flags(row: Row, query: Query) -> bool:
    has_flags = row.case.iree_flags == query.case.iree_flags or bool(query.digest and not query.case.iree_flags)
    return bool(row.fit and has_flags and same_release(installed_version(RUNTIME_PACKAGE), row.fit.runtime_version))
