"""Writes the ops' part of docs/coverage.md, and its rows as docs/op-coverage.csv, from runs of the suite `torch-ops`.

tools/run nightly --suite torch-ops --status-only --recipe tuned --json tuned.json
.venv/bin/python tools/benchmarks/op_coverage.py tuned.json stock.json bare.json

Each recipe takes about half an hour on 2 cores. A recipe that has no run keeps its column of the rows.
"""

import csv
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from coverage import ONNX_HEADING, OPS_HEADING, PAGE, setting_of
from tabulate import tabulate

from sharkbench.catalog import open_catalog
from sharkbench.sources.ops import PREFIX, TYPES
from sharkbench.sources.ops.unspecified import reason_to_leave_out

ROWS = PAGE.with_name("op-coverage.csv")
RECIPES = ("tuned", "stock", "bare")
LEFT_OUT, NOT_RUN, NOT_CAPTURED = "left out", "not run by PyTorch", "not captured"
PASSES = ("ok", "unproven")
Row = dict[str, str]


def outcome_of(name: str, result: dict[str, Any]) -> str:
    if result["status"] == "skipped":
        return LEFT_OUT if reason_to_leave_out(name) else NOT_RUN
    if result["status"] == "failed":
        return NOT_CAPTURED if "captures none" in result["error"] else f"fails at {result['stage']}"
    if result["status"] == "ok" and result["recipe"] != result["case"]["recipe"]:
        return "falls back"
    return "unproven" if result["status"] == "ok" and not result["check"]["conclusive"] else result["status"]


def group_of(row: Row) -> str:
    return "modules" if row["entry"].startswith("nn.") and row["entry"][3].isupper() else row["type"]


def table(rows: list[Row], recipes: list[str]) -> str:
    columns = {}
    for group in (*TYPES, "modules"):
        own = [row for row in rows if group_of(row) == group]
        counts = {recipe: Counter(row[recipe] for row in own) for recipe in recipes}
        first = counts[recipes[0]]
        captured = len(own) - first[LEFT_OUT] - first[NOT_RUN] - first[NOT_CAPTURED]
        cells: dict[str, Any] = {
            "entries": len(own),
            **{each: first[each] for each in (LEFT_OUT, NOT_RUN, NOT_CAPTURED)},
        }
        cells |= {"captured": captured}
        for recipe, count in counts.items():
            passing = sum(count[each] for each in PASSES)
            cells[f"pass with `{recipe}`"] = f"{passing} ({passing / captured:.1%})"
            cells[f"of those, unproven with `{recipe}`"] = count["unproven"]
            cells[f"wrong with `{recipe}`"] = count["wrong"]
        columns[group] = cells
    lines = [[name, *(each[name] for each in columns.values())] for name in cells]
    return tabulate(lines, ["", *columns], "github", colalign=["left"] + ["right"] * len(columns))


def named(rows: list[Row]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(row["entry"] for row in rows))


def causes(rows: list[Row], recipes: list[str]) -> str:
    """Of `tuned` and `stock`, as tank/expectations.toml has them."""
    expectations, found = open_catalog().expected_failures, defaultdict(list)
    for row in rows:
        for recipe in (each for each in recipes if each != "bare" and row[each] not in (*PASSES, LEFT_OUT, NOT_RUN)):
            model = f"{PREFIX}{row['entry']}:{row['type']}"
            known = [each for each in expectations if model in each.models and recipe in each.recipes]
            if not known:
                sys.exit(f"tank/expectations.toml does not explain {model} with {recipe}: {row[recipe]}")
            found[known[0].fault, known[0].cause].append(row)
    lines = (f"| {fault} | {cause} | {named(own)} |" for (fault, cause), own in sorted(found.items()))
    return "\n".join(["| fault | cause | entries |", "|---|---|---|", *lines])


def section(rows: list[Row], environment: dict[str, Any]) -> str:
    recipes = [recipe for recipe in RECIPES if all(row.get(recipe) for row in rows)]
    left_out = defaultdict(list)
    for row in (row for row in rows if row[recipes[0]] == LEFT_OUT):
        left_out[reason_to_leave_out(row["entry"])].append(row)
    missing = " or ".join(f"`{recipe}`" for recipe in RECIPES if recipe not in recipes)
    bare = Counter(
        row["bare"].replace("fails", "fail") for row in rows if row.get("bare", "").startswith(("fails", "wrong"))
    )
    return f"""{OPS_HEADING}

[These rows]({ROWS.name}) are for the suite [`torch-ops`](catalog.md#op-tests) on a CPU, and come from
`tools/benchmarks/op_coverage.py`. {setting_of(environment)}, on {environment["cpu"]}.\
{f"{chr(10)}The whole suite has not been run with {missing}." * bool(missing)}

{table(rows, recipes)}

A refusal or a fall-back to another recipe is no pass. An [`unproven`](method.md#unproven) one has the right results,
but they are empty or do not vary with the inputs, as with `zeros_like`.\
{f" With `bare`: {'; '.join(f'{count} {outcome}' for outcome, count in bare.most_common())}." * bool(bare)}

{causes(rows, recipes)}

{chr(10).join(f"- Left out: {named(own)}. {reason}" for reason, own in left_out.items())}
- PyTorch itself runs no sample of {named([row for row in rows if row[recipes[0]] == NOT_RUN])} on dense tensors here.
"""


def main() -> None:
    runs = [json.loads(Path(path).read_text()) for path in sys.argv[1:]]
    if len({setting_of(run["environment"]) for run in runs}) != 1:
        sys.exit(f"Give runs of the same versions.\n\n{__doc__}")
    kept = csv.DictReader(ROWS.read_text().splitlines()) if ROWS.exists() else []
    rows = {(row["entry"], row["type"]): row for row in kept}
    for result in (result for run in runs for result in run["results"]):
        name, dtype = result["model"].removeprefix(PREFIX).split(":")
        row = rows.setdefault((name, dtype), {"entry": name, "type": dtype})
        row[result["case"]["recipe"]] = outcome_of(name, result)
    ordered = [rows[key] for key in sorted(rows)]
    first, _, rest = PAGE.read_text().partition(OPS_HEADING)
    last = "".join(rest.partition(f"\n{ONNX_HEADING}")[1:])
    PAGE.write_text(first.rstrip() + "\n\n" + section(ordered, runs[-1]["environment"]) + last)
    with ROWS.open("w") as file:
        writer = csv.DictWriter(file, ["entry", "type", *RECIPES], lineterminator="\n")
        writer.writeheader()
        writer.writerows(ordered)


if __name__ == "__main__":
    main()
