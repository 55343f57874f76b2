"""Writes docs/coverage.md from runs of the suite `architectures`. Of two Results for one Case, the later counts.

tools/run tank build --suite architectures --recipe stock --jobs 2 --json stock.json
tools/run tank build --suite architectures --recipe tuned --jobs 2 --json tuned.json
.venv/bin/python tools/benchmarks/coverage.py stock.json tuned.json
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from sharkbench.models.architectures import PREFIX
from sharkbench.models.catalog import open_catalog
from sharkbench.models.catalog.schema import ExpectedFailure

PAGE = Path(__file__).parents[2] / "docs/coverage.md"
Results = dict[str, dict[str, Any]]


def passes(result: dict[str, Any]) -> bool:
    return result["status"] == "ok" and result["recipe"] == result["case"]["recipe"]


def expectation_of(result: dict[str, Any], expectations: list[ExpectedFailure]) -> ExpectedFailure:
    for each in expectations:
        is_listed = result["model"] in each.models and result["case"]["recipe"] in each.recipes
        if is_listed and each.stage == result["stage"] and each.error in result["error"]:
            return each
    sys.exit(f"tank/expectations.toml does not explain {result['model']} at {result['stage']}: {result['error']}")


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def causes(failed: Results) -> str:
    expectations, groups = open_catalog().expected_failures, defaultdict(list)
    for name, result in failed.items():
        each = expectation_of(result, expectations)
        groups[each.stage, each.fault, each.cause].append(name)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    rows = [f"| {' | '.join(cells)} | {listed(names)} |" for cells, names in ordered]
    return "\n".join(["| stage | fault | cause | types |", "|---|---|---|---|", *rows])


def page(stock: Results, tuned: Results, environment: dict[str, Any]) -> str:
    skipped = [name for name, result in stock.items() if result["status"] == "skipped"]
    unbuilt = {name: each for name, each in stock.items() if (each["status"], each["stage"]) == ("failed", "load")}
    running = {name: result for name, result in stock.items() if name not in skipped and name not in unbuilt}
    passing = [name for name, result in running.items() if passes(result)]
    lost = [name for name in passing if not passes(tuned[name])]
    gained = [name for name in running if name not in passing and passes(tuned[name])]
    by_task = defaultdict(list)
    for name in passing:
        by_task[stock[name]["case"]["task"]].append(name)
    tasks = "\n".join(f"| {task} | {listed(names)} |" for task, names in sorted(by_task.items()))
    errors = [stock[name]["check"]["relative_error"] for name in passing]
    versions = environment["versions"]
    return f"""# Coverage

Which model types of Transformers compile and pass the [check](method.md#the-check), as the
[shrunk models](catalog.md#architectures) of the suite `architectures`, in fp32 on a CPU.
`tools/benchmarks/coverage.py` writes this page, and names the commands.

Transformers {versions["transformers"]}, PyTorch {versions["torch"]}, IREE {versions["iree-base-compiler"]},
on {environment["cpu"]}.

| model types | |
|---|---:|
| in the tables of our tasks' classes | {len(stock)} |
| take none of our tasks' inputs | {len(skipped)} |
| could not be built | {len(unbuilt)} |
| run in PyTorch | {len(running)} |
| pass with `stock` | {len(passing)} ({len(passing) / len(running):.1%}) |
| of those, pass with `tuned` and no fallback | {len(passing) - len(lost)} |
| pass only with `tuned` | {len(gained)} |

The largest relative error with `stock` is {max(errors):.0e}.\
{f" With `tuned`, these fail or fall back: {listed(lost)}." if lost else ""}\
{f" Only `tuned` passes {listed(gained)}." if gained else ""}
Each type is tried at one task and one shape, and mostly by one forward pass. A multimodal type may run only its
language model. So a pass does not promise that every head, or generation, compiles.

## Run in PyTorch, and fail with `stock`

{causes({name: result for name, result in running.items() if name not in passing})}

## Could not be built

{causes(unbuilt)}

## Take none of our tasks' inputs

{listed(skipped)}

## Pass

| task | types |
|---|---|
{tasks}
"""


def main() -> None:
    runs = [json.loads(Path(name).read_text()) for name in sys.argv[1:]]
    by_recipe: dict[str, Results] = {"stock": {}, "tuned": {}}
    for result in (result for run in runs for result in run["results"]):
        by_recipe[result["case"]["recipe"]][result["model"].removeprefix(PREFIX)] = result
    if not runs or by_recipe["stock"].keys() != by_recipe["tuned"].keys():
        sys.exit(f"Give runs of the same types with both recipes.\n\n{__doc__}")
    PAGE.write_text(page(by_recipe["stock"], by_recipe["tuned"], runs[-1]["environment"]))


if __name__ == "__main__":
    main()
