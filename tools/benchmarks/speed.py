"""Runs the races of tank/speed.toml, and writes the tables of docs/performance.md and the README. Use an idle machine.

.venv/bin/python tools/benchmarks/speed.py DIR

DIR keeps each race's figures, so the same command goes on after a stop, and deleting a file repeats its race.
The pages change only when every race has ended. All figures in DIR are of one machine and one commit.
The headline table needs the extra [tensorflow], and those in int4 need [llama-cpp].
"""

import argparse
import json
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Any

import speed_races
import speed_report

from sharkbench.catalog import open_catalog
from sharkbench.engines import engine_named
from sharkbench.errors import Unavailable
from sharkbench.machine.environment import environment
from sharkbench.machine.packages import require

ROOT = Path(__file__).resolve().parents[2]
MACHINE = ("cpu", "cpu_features", "usable_cores", "versions")


def origin() -> dict[str, Any]:
    """The commit and the machine that a figure is measured on."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", ROOT, *arguments], text=True).strip()

    if changed := git("status", "--porcelain", "--", "sharkbench"):
        sys.exit(f"The tables name a commit, so commit these first:\n{changed}")
    machine = environment()
    return {"commit": git("rev-parse", "HEAD"), "host": platform.node(), **{name: machine[name] for name in MACHINE}}


def claim(folder: Path, now: dict[str, Any]) -> None:
    """Refuses a folder whose figures have another origin."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / "origin.json").exists():
        path.write_text(json.dumps(now, indent=1))
    if differing := [name for name, value in json.loads(path.read_text()).items() if now[name] != value]:
        sys.exit(f"{folder} holds figures of another {' and '.join(differing)}. Give a new folder.")


def planned(tank: Path) -> dict[str, list[dict[str, Any]]]:
    """Each table's races, with their paths and their rivals' options filled in."""
    plan = tomllib.loads((tank / "speed.toml").read_text())

    def filled(race: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
        rivals = {name: plan["rivals"][name] for name in race.get("against", table.get("against", []))}
        of_suite = open_catalog().suite(table["suite"]).options if "suite" in table else {}
        return {
            "name": race["name"],
            "model": str(tank / race["model"]) if race["model"].startswith("./") else race["model"],
            "options": {**of_suite, **table.get("options", {}), **race.get("options", {})},
            "against": {
                name: own | race.get("ranges", {}) if "dynamic" in own else own for name, own in rivals.items()
            },
            "sentences": race.get("sentences") and str(tank / race["sentences"]),
            "arrays": race.get("arrays"),
            "peaks": table.get("peaks", False),
        }

    return {
        name: [filled(race, table) for race in plan["tables"][table.get("races_of", name)]["races"]]
        for name, table in plan["tables"].items()
    }


def require_rivals(races: list[dict[str, Any]]) -> None:
    """Some are extras, whose absence would otherwise be kept as a failure in every race."""
    for name in {own["engines"] for race in races for own in race["against"].values() if "engines" in own}:
        try:
            require(engine_named(name).packages, f"The {name} engine")
        except Unavailable as error:
            sys.exit(str(error))


def figures(folder: Path, scratch: Path, table: str, race: dict[str, Any]) -> dict[str, Any]:
    """Those that `folder` keeps for this race, or else new ones."""
    path = folder / (re.sub(r"\W+", "-", f"{table} {race['name']}") + ".json")
    if path.exists() and (kept := json.loads(path.read_text()))["race"] == race:
        return kept
    print(f"{table}: {race['name']}", flush=True)
    # Each race gets an empty cache, which holds no tuning, and no build time or choice of graph from a busier hour.
    os.environ["SHARKBENCH_CACHE"] = str(scratch / "cache")
    measured = speed_races.costs(race, scratch) if table == "costs" else speed_races.measure(race, scratch)
    claim(folder, origin())  # The checkout may have moved meanwhile.
    (scratch / path.name).write_text(json.dumps({"race": race, **measured}))
    (scratch / path.name).replace(path)
    for made in filter(Path.exists, (scratch / "cache", scratch / "exported")):
        shutil.rmtree(made)
    return json.loads(path.read_text())


def run(folder: Path, only: list[str] | None) -> list[str]:
    """Writes the pages, and returns what did not pass."""
    plan = {table: races for table, races in planned(ROOT / "tank").items() if table in (only or [table])}
    require_rivals([race for races in plan.values() for race in races])
    claim(folder, origin())
    tables = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for table, races in plan.items():
            for race in races:
                tables[table].append(speed_report.Race(**figures(folder, Path(scratch), table, race)))
    speed_report.write(ROOT, tables, origin())
    return [fault for races in tables.values() for race in races for fault in race.faults()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--table", action="append", choices=list(planned(ROOT / "tank")), help="Only this one.")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("sharkbench").setLevel(logging.INFO)
    sys.exit("\n".join(run(arguments.folder.resolve(), arguments.table)) or None)


if __name__ == "__main__":
    main()
