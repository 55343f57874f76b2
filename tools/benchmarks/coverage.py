"""Writes docs/coverage.md, and its rows as docs/coverage.csv, from runs of `architectures` and `torchvision`.

tools/run tank build --suite architectures --jobs 2 --json tuned.json
tools/run tank build --suite torchvision --jobs 2 --json torchvision.json
.venv/bin/python tools/benchmarks/coverage.py tuned.json torchvision.json

Runs with --recipe stock may be given too. A run takes hours on 2 cores, so it may be made in parts. With --add, the
rows that the runs lack are kept.
Of two Results for one Case, the later counts.
"""

import argparse
import csv
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

from sharkbench.catalog import open_catalog
from sharkbench.catalog.schema import ExpectedFailure
from sharkbench.sources.architectures import PREFIX
from sharkbench.sources.torchvision import PREFIX as TORCHVISION

PAGE = Path(__file__).parents[2] / "docs/coverage.md"
ROWS = PAGE.with_suffix(".csv")
# From here on, the page is op_coverage.py's.
OPS_HEADING, ONNX_HEADING = "## PyTorch's ops", "## ONNX's ops"


@dataclass(frozen=True)
class Row:
    type: str
    recipe: str
    task: str
    status: str
    recipe_used: str
    relative_error: str
    stage: str
    fault: str = ""
    cause: str = ""

    @property
    def passes(self) -> bool:
        return self.status == "ok" and self.recipe_used == self.recipe


def row_of(result: dict[str, Any], expectations: list[ExpectedFailure]) -> Row:
    case, error = result["case"], f"{result['check']['relative_error']:.1e}" if result["status"] == "ok" else ""
    status = "unproven" if result["status"] == "ok" and not result["check"]["conclusive"] else result["status"]
    task = case["task"] or result["details"].get("task")  # A nightly run keeps the Case as it was planned.
    cells = [result["model"].removeprefix(PREFIX), case["recipe"], task, status, result["recipe"]]
    cells = [cell or "" for cell in (*cells, error, result["stage"])]
    if status == "unproven":
        return Row(*cells[:-1], "check", "model", "Its outputs vary too little for the check to prove anything.")
    if status == "ok" and result["recipe"] != case["recipe"]:
        return Row(*cells[:-1], "check", "unknown", f"It passes only after falling back to `{result['recipe']}`.")
    if status in ("ok", "skipped"):
        return Row(*cells)
    for each in expectations:
        is_listed = result["model"] in each.models and case["recipe"] in each.recipes and case["mode"] in each.modes
        if is_listed and each.is_met_by(result["stage"], result["error"], status == "wrong"):
            return Row(*cells, each.fault, each.cause)
    sys.exit(f"tank/expectations.toml does not explain {result['model']} at {result['stage']}: {result['error']}")


def listed(rows: list[Row]) -> str:
    return ", ".join(f"`{row.type}`" for row in rows)


def grouped(rows: list[Row], *columns: str, show: Callable[[list[Row]], object] = listed) -> str:
    groups = defaultdict(list)
    for row in rows:
        groups[" | ".join(getattr(row, column) for column in columns)].append(row)
    lines = [f"| {cells} | {show(own)} |" for cells, own in sorted(groups.items(), key=lambda group: -len(group[1]))]
    return "\n".join([f"| {' | '.join(columns)} | types |", "|---" * len(columns) + "|---|", *lines])


def setting_of(environment: dict[str, Any]) -> str:
    versions = environment["versions"]
    return (
        f"Transformers {versions['transformers']}, PyTorch {versions['torch']}, IREE {versions['iree-base-compiler']}"
    )


def torchvision_section(rows: list[Row]) -> str:
    tasks = {"classifiers": "image-classification", "segmenters": "image-segmentation"}
    groups = {name: [row for row in rows if row.task == task] for name, task in tasks.items()}
    counts = (f"{sum(row.passes for row in own)} of its {len(own)} {name}" for name, own in groups.items())
    failing = [row for row in rows if not row.passes]
    return f"""## torchvision

With `tuned` and no fallback, {" and ".join(counts)} pass a conclusive check.
Each is whole, at its own image size and batch 1, with seeded weights.
{chr(10) + grouped(failing, "stage", "fault", "cause") + chr(10) if failing else ""}"""


class Tally:
    """The model types of a suite, by how far they get."""

    def __init__(self, rows: list[Row]) -> None:
        self.tuned, stock = ([row for row in rows if row.recipe == recipe] for recipe in ("tuned", "stock"))
        self.unbuilt = [row for row in self.tuned if (row.status, row.stage) == ("failed", "load")]
        running = [row for row in self.tuned if row.stage != "load"]
        self.passing, self.failing = ([row for row in running if row.passes == wanted] for wanted in (True, False))
        passing_types = {row.type for row in self.passing}
        self.compared = [row for row in stock if row.type in passing_types]
        self.lost = [row for row in self.compared if not row.passes]

    def table(self) -> str:
        tuned, passing = self.tuned, self.passing
        return f"""| model types | |
|---|---:|
| in the tables of our tasks' classes | {len(tuned)} |
| take none of our tasks' inputs | {sum(row.status == "skipped" for row in tuned)} |
| could not be built | {len(self.unbuilt)} |
| run in PyTorch | {len(passing) + len(self.failing)} |
| pass a conclusive check with `tuned`, and no fallback | {len(passing)} ({len(passing) / len(tuned):.1%} of all) |
| wrong with `tuned` | {sum(row.status == "wrong" for row in tuned)} |
| of those that pass, were also run with `stock` | {len(self.compared)} |
| of those, fail with `stock` | {len(self.lost)} |"""

    def failures(self) -> str:
        of_tuned, of_stock = (grouped(rows, "stage", "fault", "cause") for rows in (self.failing, self.lost))
        return f"{of_tuned}\n\nWith `stock`, also:\n\n{of_stock}" if self.lost else of_tuned


def page(rows: list[Row], environment: dict[str, Any]) -> str:
    of_torchvision = [row for row in rows if row.type.startswith(TORCHVISION) and row.recipe == "tuned"]
    rows = [row for row in rows if not row.type.startswith(TORCHVISION)]
    tally = Tally(rows)
    errors = [float(row.relative_error) for row in rows if row.passes]
    example = "\n".join(",".join(astuple(row)) for row in rows if row.type == "llama")
    return f"""# Coverage

To see whether a model type of Transformers compiles and passes the [check](method.md#the-check), look it up:

```console
$ grep ^llama, docs/{ROWS.name}
{example}
```

[The rows]({ROWS.name}) are for the [shrunk models](catalog.md#architectures) of the suite `architectures`,
in fp32 on a CPU. `tools/benchmarks/coverage.py` writes them and this page, and names the commands.

{setting_of(environment)}, on {environment["cpu"]}.

{tally.table()}

The largest relative error of a pass is {max(errors):.0e}.
One above 1e-04 is judged [against float64](method.md#the-check).

Each type is tried at one task and one shape, and mostly by one forward pass. A multimodal type may run only its
language model. So a pass does not promise that every head, or generation, compiles.

## Run in PyTorch, and fail

{tally.failures()}

## Could not be built

{grouped(tally.unbuilt, "fault", "cause", show=len)}

{torchvision_section(of_torchvision)}"""


def gather(usage: str | None, page: Path, kept: Path, mode: str) -> tuple[list[Row], dict[str, Any]]:
    """Gives the rows and the environment of the runs on the command line, and writes the rows to `kept`."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--add", action="store_true")
    given = parser.parse_args()
    runs, expectations = [json.loads(path.read_text()) for path in given.runs], open_catalog().expected_failures
    setting, *others = {setting_of(run["environment"]) for run in runs}
    if others or (given.add and f"{setting}," not in page.read_text()):
        sys.exit("These runs and rows come from different versions. Run the whole suite again.")
    results = [result for run in runs for result in run["results"]]
    if any(result["case"]["mode"] != mode for result in results):
        sys.exit(f"Give only runs with --mode {mode}.")
    rows = [Row(**each) for each in csv.DictReader(kept.read_text().splitlines())] if given.add else []
    latest = {(result["model"], result["case"]["recipe"]): result for result in results}
    rows += [row_of(result, expectations) for result in latest.values()]
    rows = sorted({(row.type, row.recipe): row for row in rows}.values(), key=astuple)
    if not any(row.recipe == "tuned" and row.passes for row in rows):
        sys.exit("Give a run with --recipe tuned too, or --add.")
    with kept.open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([[each.name for each in fields(Row)], *map(astuple, rows)])
    return rows, runs[-1]["environment"]


def main() -> None:
    rows, environment = gather(__doc__, PAGE, ROWS, "eval")
    PAGE.write_text(page(rows, environment) + "\n" + "".join(PAGE.read_text().partition(OPS_HEADING)[1:]))


if __name__ == "__main__":
    main()
