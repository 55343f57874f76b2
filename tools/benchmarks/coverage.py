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
    cells = [result["model"].removeprefix(PREFIX), case["recipe"], case["task"], status, result["recipe"]]
    cells = [cell or "" for cell in (*cells, error, result["stage"])]
    if status == "unproven":
        return Row(*cells[:-1], "check", "model", "Its outputs vary too little for the check to prove anything.")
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


def page(rows: list[Row], environment: dict[str, Any]) -> str:
    of_torchvision = [row for row in rows if row.type.startswith(TORCHVISION) and row.recipe == "tuned"]
    rows = [row for row in rows if not row.type.startswith(TORCHVISION)]
    tuned, stock = ([row for row in rows if row.recipe == recipe] for recipe in ("tuned", "stock"))
    skipped = [row for row in tuned if row.status == "skipped"]
    unbuilt = [row for row in tuned if (row.status, row.stage) == ("failed", "load")]
    running = [row for row in tuned if row.stage != "load"]
    passing, failing = ([row for row in running if row.passes == wanted] for wanted in (True, False))
    passing_types = {row.type for row in passing}
    compared = [row for row in stock if row.type in passing_types]
    lost = [row for row in compared if not row.passes]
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

| model types | |
|---|---:|
| in the tables of our tasks' classes | {len(tuned)} |
| take none of our tasks' inputs | {len(skipped)} |
| could not be built | {len(unbuilt)} |
| run in PyTorch | {len(running)} |
| pass a conclusive check with `tuned`, and no fallback | {len(passing)} ({len(passing) / len(tuned):.1%} of all) |
| wrong with `tuned` | {sum(row.status == "wrong" for row in tuned)} |
| of those that pass, were also run with `stock` | {len(compared)} |
| of those, fail with `stock` | {len(lost)} |

The largest relative error of a pass is {max(errors):.0e}.
One above 1e-04 is judged [against float64](method.md#the-check).

Each type is tried at one task and one shape, and mostly by one forward pass. A multimodal type may run only its
language model. So a pass does not promise that every head, or generation, compiles.

## Run in PyTorch, and fail

{grouped(failing, "stage", "fault", "cause")}

With `stock`, also:

{grouped(lost, "stage", "fault", "cause")}

## Could not be built

{grouped(unbuilt, "fault", "cause", show=len)}

{torchvision_section(of_torchvision)}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--add", action="store_true")
    given = parser.parse_args()
    runs, expectations = [json.loads(path.read_text()) for path in given.runs], open_catalog().expected_failures
    setting, *others = {setting_of(run["environment"]) for run in runs}
    if others or (given.add and f"{setting}," not in PAGE.read_text()):
        sys.exit("These runs and rows come from different versions. Run the whole suite again.")
    rows = [Row(**each) for each in csv.DictReader(ROWS.read_text().splitlines())] if given.add else []
    rows += [row_of(result, expectations) for run in runs for result in run["results"]]
    rows = sorted({(row.type, row.recipe): row for row in rows}.values(), key=astuple)
    if not any(row.recipe == "tuned" and row.passes for row in rows):
        sys.exit("Give a run with --recipe tuned too, or --add.")
    PAGE.write_text(page(rows, runs[-1]["environment"]) + "\n" + "".join(PAGE.read_text().partition(OPS_HEADING)[1:]))
    with ROWS.open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([[each.name for each in fields(Row)], *map(astuple, rows)])


if __name__ == "__main__":
    main()
