"""Writes ONNX's part of docs/coverage.md, and its rows as docs/onnx-coverage.csv, from runs of the suite `onnx-ops`.

tools/run nightly --suite onnx-ops --status-only --recipe tuned --json tuned.json
.venv/bin/python tools/benchmarks/onnx_coverage.py tuned.json stock.json bare.json

Each recipe takes about a quarter of an hour on 2 cores. Of two Results for one Case, the later file's counts.
"""

import csv
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from coverage import ONNX_HEADING, PAGE
from op_coverage import PASSES, RECIPES, Row, outcome_of
from tabulate import tabulate

from sharkbench.catalog import open_catalog
from sharkbench.sources.onnx.node_tests import PREFIX
from sharkbench.sources.onnx.node_tests.collection import NOT_NUMBERS, RANDOM
from sharkbench.text import some_of

ROWS = PAGE.with_name("onnx-coverage.csv")
LEFT_OUT = {NOT_NUMBERS: "left out: other types", RANDOM: "left out: random"}


def outcome(result: dict[str, Any]) -> str:
    if result["status"] == "skipped":
        return next(label for reason, label in LEFT_OUT.items() if reason in result["error"])
    return outcome_of("", result)


def table(rows: list[Row], recipes: list[str]) -> str:
    lines = []
    for recipe in recipes:
        count = Counter(row[recipe] for row in rows)
        passing, failing = sum(count[each] for each in PASSES), sum(n for each, n in count.items() if "fails" in each)
        share = f"{passing:,} ({passing / len(rows):.1%})"
        lines.append([f"`{recipe}`", share, count["unproven"], count["falls back"], failing, count["wrong"]])
    header = ["recipe", f"pass, of {len(rows):,}", "of those, unproven", "fall back", "fail", "wrong"]
    return tabulate(lines, header, "github", colalign=["left"] + ["right"] * 5)


def causes(rows: list[Row]) -> str:
    """Of `tuned`, as tank/expectations.toml has them."""
    expectations, found = open_catalog().expected_failures, defaultdict(list)
    for row in (row for row in rows if row["tuned"] not in PASSES):
        known = [each for each in expectations if PREFIX + row["test"] in each.models and "tuned" in each.recipes]
        if not known:
            sys.exit(f"tank/expectations.toml does not explain {PREFIX}{row['test']} with tuned: {row['tuned']}")
        found[known[0].fault, known[0].cause].append(f"`{row['test']}`")
    lines = (f"| {fault} | {cause} | {some_of(own, 3)} |" for (fault, cause), own in sorted(found.items()))
    return "\n".join(["| fault | cause with `tuned` | tests |", "|---|---|---|", *lines])


def section(rows: list[Row], recipes: list[str], environment: dict[str, Any]) -> str:
    counted, versions = [row for row in rows if row["tuned"] not in LEFT_OUT.values()], environment["versions"]
    other_types, random = (sum(row["tuned"] == label for row in rows) for label in LEFT_OUT.values())
    missing = " or ".join(f"`{recipe}`" for recipe in RECIPES if recipe not in recipes)
    return f"""{ONNX_HEADING}

[These rows]({ROWS.name}) are for the suite [`onnx-ops`](catalog.md#onnxs-node-tests) on a CPU, and come from
`tools/benchmarks/onnx_coverage.py`. ONNX {versions["onnx"]}, IREE {versions["iree-base-compiler"]}, on \
{environment["cpu"]}.\
{f"{chr(10)}The whole suite has not been run with {missing}." * bool(missing)}

ONNX has {len(rows):,} node tests without their `_expanded` twins. {other_types} are left out because an input or an \
output is
no tensor of numpy's own numeric types, and {random} because they are random.

{table(counted, recipes)}

A refusal or a fall-back is no pass. An `unproven` one has the right results, which do not vary with its inputs.

{causes(counted)}
"""


def main() -> None:
    runs, rows = [json.loads(Path(path).read_text()) for path in sys.argv[1:]], dict[str, Row]()
    for result in (result for run in runs for result in run["results"]):
        name = result["model"].removeprefix(PREFIX)
        rows.setdefault(name, {"test": name})[result["case"]["recipe"]] = outcome(result)
    ordered = [rows[name] for name in sorted(rows)]
    if "tuned" not in (recipes := [recipe for recipe in RECIPES if ordered and all(recipe in row for row in ordered)]):
        sys.exit(f"Give a whole run with tuned.\n\n{__doc__}")
    first = PAGE.read_text().partition(ONNX_HEADING)[0].rstrip()
    PAGE.write_text(f"{first}\n\n{section(ordered, recipes, runs[-1]['environment'])}")
    with ROWS.open("w") as file:
        writer = csv.DictWriter(file, ["test", *recipes], extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(ordered)


if __name__ == "__main__":
    main()
