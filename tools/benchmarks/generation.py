"""Races the generating models of tank/speed.toml, and writes their tables in docs/performance.md and the README.

.venv/bin/python tools/benchmarks/generation.py [--keep DIR]

With --keep, each race's figures are kept in DIR as JSON, and one that is already there is not run again.
"""

import argparse
import json
import logging
import math
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from speed_report import PERFORMANCE, README, RIVALS, ROOT, fill, ratio, table

from sharkbench.core.manifest import Manifest
from sharkbench.engines import engine_named
from sharkbench.pipeline import intake
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.qualify import qualify
from sharkbench.pipeline.run import open_run
from sharkbench.profiling.job import machine_limits
from sharkbench.request.settings import parse_one_shape

ENGINES = {"iree": "sharkbench", "wide": "sharkbench, no narrow weights", **RIVALS}
OPTIONS = {"threads": 2, "ignore_tune": True, "iterations": 2}
# Prints the peak in KiB after 2 tokens, and after 1,000 more.
RUN_ARTIFACT = """
import json, pathlib, sys, numpy, sharkbench
golden = pathlib.Path(sys.argv[1], "golden")
files = json.loads((golden / "golden.json").read_text())["sets"][0]["inputs"]
module, inputs = sharkbench.load(sys.argv[1]), {name: numpy.load(golden / file) for name, file in files.items()}
for wanted in (2, 1000):
    made = 0
    while made < wanted:
        made += module.generate(**inputs, max_new_tokens=min(wanted, int(sys.argv[2]))).shape[1]
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def measure(entry: dict[str, Any]) -> dict[str, Any]:
    case, settings = parse_one_shape("generation.py", entry["model"], {**OPTIONS, **entry.get("options", {})})
    with open_run(settings) as run:
        (model,) = intake.open_models(run, [case], None)
        build = intake.build_from_model(run, model)
        wide = replace(build, case=replace(build.case, disabled_rewrites=("narrow_weights",)))
        candidates = {
            name: qualify(run, wide if name == "wide" else build, name, engine_named(name.replace("wide", "iree")))
            for name in ("iree", "wide", "ort", *entry.get("rivals", ()))
        }
        if faults := [f"{name}: {each.result.error}" for name, each in candidates.items() if not each.process]:
            sys.exit("\n".join(faults))
        artifact, room = candidates["iree"].folder, str(build.case.new_tokens)
        peaks = subprocess.check_output([sys.executable, "-c", RUN_ARTIFACT, artifact, room], text=True).split()
        before, results, after = machine_limits(run), bench(run, candidates), machine_limits(run)
        return {
            "results": {result.engine: result.to_json() for result in results},
            "gb_per_s": mean(each.gb_per_s for each in (before, after)),
            "fp32_mb": build.weight_bytes / 1e6,
            "cache_mb": 4 * sum(map(math.prod, Manifest.open(artifact).signature.state.values())) / 1e6,
            "peaks_mb": [int(peak) * 1024 / 1e6 for peak in peaks],
        }


def bandwidth(race: dict[str, Any], engine: str) -> str:
    """A step reads each weight once, and the cache so far. An encoder's weights are not read, so it has no figure."""
    result = race["results"][engine]
    prompt, new = result["case"]["prompt_len"], result["case"]["new_tokens"]
    if result["case"]["task"] != "text-generation":
        return "-"
    weights_mb = result["size_mb"] if engine in ("iree", "wide") else race["fp32_mb"]
    step_mb = weights_mb + race["cache_mb"] * (prompt + new / 2) / (prompt + new)
    rate = step_mb * result["generation"]["tokens_per_s"] / 1e3
    return f"{rate:.1f} of {race['gb_per_s']:.1f} = {rate / race['gb_per_s']:.0%}"


def over(race: dict[str, Any], engine: str, rival: str, interval: bool = True) -> list[str]:
    result = race["results"][engine]
    parts = (result["generation"]["prefill_speedup"], result["generation"]["decode_speedup"], result["speedup"])
    return [ratio(part[rival], interval) if rival in part else "" for part in parts]


def write(races: dict[str, dict[str, Any]]) -> None:
    parts = ["first token", "decode", "end to end"]
    speedups, rates, memory = [], [], []
    for name, race in races.items():
        for engine, result in race["results"].items():
            speed, label = result["generation"], ENGINES[engine]
            graph = f" ({result['details']['graph']})" if engine in ("ort", "torch") else ""
            figures = [f"{speed['first_token_ms']:.0f}", f"{speed['tokens_per_s']:.1f}", bandwidth(race, engine)]
            rates.append([name, label + graph, "+".join(result["weight_types"]), *figures])
            if engine == "wide":
                speedups.append([f"{name}, no narrow weights", RIVALS["ort"], *over(race, engine, "ort")])
            elif engine != "iree":
                speedups.append([name, label, *over(race, "iree", engine)])
        weights, cache = race["results"]["iree"]["size_mb"], race["cache_mb"]
        memory.append(
            [name, *(f"{each:,.0f}" for each in (weights, cache, *race["peaks_mb"], 1.3 * weights + cache + 200))]
        )
    tables = [
        table(["model", "speed-up over", *parts], speedups),
        table(["model", "engine", "weights", "first token ms", "tokens/s", "GB/s while decoding"], rates),
    ]
    fill(PERFORMANCE, "generation", "\n\n".join(tables))
    header = ["MB", "weights", "cache", "peak after 2 tokens", "after 1,000 more", "1.3 x weights + cache + 200"]
    fill(PERFORMANCE, "generation-memory", table(header, memory))
    lines = [
        [name, *over(race, "iree", "ort", False), over(race, "wide", "ort", False)[1]] for name, race in races.items()
    ]
    fill(README, "generation", table(["speed-up over ONNX Runtime", *parts, "decode, no narrow weights"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    keep = parser.parse_args().keep
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("sharkbench").setLevel(logging.INFO)
    races = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for entry in tomllib.loads((ROOT / "tank/speed.toml").read_text())["generation"]:
            path = folder / f"generation-{entry['name']}.json"
            if not path.exists():
                path.write_text(json.dumps(measure(entry)))
            races[entry["name"]] = json.loads(path.read_text())
    write(races)


if __name__ == "__main__":
    main()
