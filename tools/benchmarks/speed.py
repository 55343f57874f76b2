"""Races the models of tank/speed.toml, and writes the tables and the chart in docs/performance.md and the README.

.venv/bin/python tools/benchmarks/speed.py [headline] [carry-over] [tasks] [--keep DIR]

With --keep, each race's Results are kept in DIR as JSON, and one that is already there is not run again.
"""

import argparse
import json
import logging
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import speed_report

from sharkbench.engines import engine_named
from sharkbench.pipeline import intake
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.qualify import qualify
from sharkbench.pipeline.run import open_run
from sharkbench.report.files import to_json
from sharkbench.request.settings import parse_one_shape

TANK = Path(__file__).parents[2] / "tank"
ENGINES = {
    "headline": ["iree", "ort", "openvino", "torch-compile", "torch", "stock"],
    "carry-over": ["iree", "ort", "stock"],
    "tasks": ["iree", "ort"],
}
WRITERS = {
    "headline": speed_report.write_headline,
    "carry-over": speed_report.write_carry_over,
    "tasks": speed_report.write_tasks,
}
# These calls take up to seconds each, so there are fewer of them.
SLOW = {"iterations": 3}


@dataclass(frozen=True)
class Race:
    name: str
    change: str
    model: str
    options: dict[str, Any]


def races(part: str) -> Iterator[Race]:
    catalog = tomllib.loads((TANK / "speed.toml").read_text())

    def race(entry: dict[str, Any], change: str = "", **options: Any) -> Race:
        model = str(TANK / entry["model"]) if entry["model"].startswith("./") else entry["model"]
        given = {"threads": 2, "weights": entry.get("weights"), "task": entry.get("task")}
        return Race(entry["name"], change, model, {**given, **options})

    if part == "headline":
        yield from map(race, catalog["set"])
        return
    if part == "tasks":
        yield from (race(entry, entry["shape"], **entry.get("options", {})) for entry in catalog["tasks"])
        return
    yield from map(race, catalog["others"])
    for entry in catalog["set"]:
        yield race(entry, "1 thread", threads=1, **SLOW)
        if entry.get("is_text"):
            yield race(entry, "32 tokens", seq_len=32)
            yield race(entry, "384 tokens", seq_len=384, **SLOW)
        yield race(entry, "batch 8", batch_size=8, **SLOW)


def run_race(race: Race, engines: list[str]) -> str:
    """Both recipes stand in the one race, so that their ratio is paired too."""
    case, settings = parse_one_shape("speed.py", race.model, {**race.options, "ignore_tune": True})
    with open_run(settings) as run:
        (model,) = intake.open_models(run, [case], None)
        build = intake.build_from_model(run, model)
        candidates = {name: qualify(run, build, name, engine_named(name)) for name in engines if name != "stock"}
        if "stock" in engines:
            stock = replace(build, case=replace(build.case, recipe="stock"), tuning=None)
            candidates["stock"] = qualify(run, stock, "stock", engine_named("iree"))
        return to_json(bench(run, candidates))


def file_name(part: str, race: Race) -> str:
    return re.sub(r"\W+", "-", f"{part} {race.name} {race.change}".strip()) + ".json"


def measure(part: str, folder: Path) -> list[speed_report.Row]:
    rows = []
    for race in races(part):
        path = folder / file_name(part, race)
        if not path.exists():
            path.write_text(run_race(race, ENGINES[part]))
        results = {result["engine"]: result for result in json.loads(path.read_text())["results"]}
        rows.append(speed_report.Row(race.name, race.change, results))
        print(race.name, race.change, *map(rows[-1].speedup, ENGINES[part][1:]), flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="|".join(ENGINES), help="[default: all]")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    given = parser.parse_args()
    if unknown := set(given.parts) - ENGINES.keys():
        parser.error(f"there is no part {unknown.pop()}")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("sharkbench").setLevel(logging.INFO)
    faults = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for part in given.parts or ENGINES:
            rows = measure(part, folder)
            WRITERS[part](rows)
            faults += [fault for row in rows for fault in row.faults()]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
