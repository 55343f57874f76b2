"""What bisect, reduce and locate found, as tables and as JSON."""

from dataclasses import asdict
from itertools import groupby
from typing import Any

from sharkbench.report.table import NOTHING, Table, reproducer_remark
from sharkbench.triage.bisect import Bisection
from sharkbench.triage.layers import Location, Value
from sharkbench.triage.reduce import Reduction

MAX_ROWS = 400


def bisection_table(model: str, found: Bisection) -> Table:
    rows = [[each.toolchain, each.judgement, f"It {each.reason}"] for each in found.tried]
    return Table(model, ["toolchain", "status", "outcome"], rows, reproducer_remark(found.reproducer), str(found))


def reduction_table(model: str, found: Reduction) -> Table:
    remarks = [found.symptom, f"{found.tries} programs were tried, in {found.seconds:.0f} s."]
    remarks += [f"The reference is {found.reference}."] * bool(found.reference)
    return Table(model, [], [], remarks, str(found), ("See it with IREE's tools alone:", found.command))


def location_table(model: str, found: Location) -> Table:
    """A row is a layer's stretch of values, and shows the one that adds the most."""
    rows, marked = list[list[str]](), 0
    for (entry_point, module), group in groupby(found.values, lambda value: (value.entry_point, value.module)):
        values = list(group)
        is_first = any(value is found.first for value in values)
        worst = found.first if is_first and found.first else max(values, key=lambda value: value.own_share)
        name = module if entry_point == "forward" else f"{entry_point}: {module}"
        marked = len(rows) if is_first else marked
        errors = [f"{error:.1e}" for error in (values[-1].error, worst.own_error)]
        rows.append([name, worst.line or NOTHING, *errors, "begins here" * is_first])
    start = max(min(marked - MAX_ROWS // 2, len(rows) - MAX_ROWS), 0)
    remarks = [f"The other {len(rows) - MAX_ROWS} layers are in --json."] * (len(rows) > MAX_ROWS)
    remarks += [
        f"The bound is {found.bound:.1e}. A layer's own error is what it adds to what it was given.",
        *found.notes,
    ]
    header = ["layers", "line", "error", "own error", "outcome"]
    return Table(model, header, rows[start : start + MAX_ROWS], remarks, str(found))


def location_json(found: Location) -> dict[str, Any]:
    def described(value: Value) -> dict[str, Any]:
        return {"layer": value.layer, **asdict(value)}

    first = found.first and described(found.first)
    return {
        **asdict(found),
        "values": list(map(described, found.values)),
        "first": first,
        "layer": first and first["layer"],
    }
