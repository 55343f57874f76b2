"""Races the lower precisions and dynamic shapes against plain fp32, and writes their tables in docs/performance.md.

.venv/bin/python tools/benchmarks/precision.py [--keep DIR] [RACE ...]

With --keep, each race's figures are kept in DIR as JSON, and one that is already there is not run again.
"""

import argparse
import json
import logging
import sys
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from speed_report import PERFORMANCE, ROOT, fill, ratio, table

from sharkbench.core.signature import FORWARD
from sharkbench.engines import engine_named
from sharkbench.pipeline import jobs
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.qualify import Candidate
from sharkbench.pipeline.run import Run, open_run
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.request.settings import parse_one_shape

OPTIONS = {"threads": 2, "ignore_tune": True}
PLAIN, RIVAL = "fp32", "ONNX Runtime, int8"
USUAL_GRAPHS = ("plain", "fused")
# A close call has odds of less than this many to one, in fp32.
CLOSE_ODDS = 10


def measure(race: dict[str, Any]) -> dict[str, Any]:
    shared = {**OPTIONS, **race.get("options", {})}
    requests = {name: {"engines": "iree", **own} for name, own in {PLAIN: {}, **race["against"]}.items()}
    candidates = {}
    for name, own in requests.items():
        case, settings = parse_one_shape("precision.py", race["model"], shared | own)
        with open_run(settings) as run:
            (found,) = jobs.qualify_all(run, [case], None)
            (candidates[name],) = found.values()
            if not candidates[name].process:
                sys.exit(f"{race['name']}, {name}: {candidates[name].result.error}")
            if name == RIVAL:
                candidates |= passed_over(run, candidates[name])
    with open_run(settings) as run:
        for candidate in candidates.values():
            candidate.process.pool = run.pool
        results = dict(zip(candidates, (each.to_json() for each in bench(run, candidates)), strict=True))
    return {"results": results, "sentences": agreement(candidates) if race.get("sentences") else None}


def passed_over(run: Run, rival: Candidate) -> dict[str, Candidate]:
    """The rival's usual graphs race even where they are wrong, so that our check wins us no speed-up."""
    build, engine, candidates = rival.build, engine_named(rival.result.engine), {}
    for graph in USUAL_GRAPHS:
        prepared = engine.prepare(build, graph)
        process = EngineProcess(run.pool, engine, prepared, run.threads, build.golden)
        if (trial := process.trial()).verdict.fault:
            found = {"status": "wrong", "check": trial.verdict.check, "details": dict(prepared.details), "notes": []}
            candidates[f"{RIVAL}, {graph}"] = Candidate(replace(rival.result, **found), prepared.folder, process, trial)
    return candidates


def agreement(candidates: dict[str, Candidate]) -> dict[str, Any]:
    """Each engine's label for each sentence, against that of our fp32."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(candidates[PLAIN].folder / "processor")
    padding = {"padding": "max_length", "max_length": candidates[PLAIN].result.case.seq_len}
    inputs = [
        dict(tokenizer(line, **padding, return_tensors="np", return_token_type_ids=False))
        for line in (ROOT / "tank/sentences.txt").read_text().splitlines()
    ]
    margins = {}
    for name, candidate in candidates.items():
        call = candidate.process.engine.load(candidate.process.prepared, 2)
        margins[name] = np.array([np.diff(call(FORWARD, each)["logits"]).item() for each in inputs])
    return {
        "total": len(inputs),
        "close": int((np.abs(margins[PLAIN]) < np.log(CLOSE_ODDS)).sum()),
        "same": {name: int(((own > 0) == (margins[PLAIN] > 0)).sum()) for name, own in margins.items()},
    }


def write(races: dict[str, dict[str, Any]]) -> None:
    rows, dynamic = [], []
    for title, race in races.items():
        for name, result in race["results"].items():
            speed, check, sentences = result["generation"], result["check"], race["sentences"]
            speedups = speed["decode_speedup"] if speed else result["speedup"]
            ms = f"{1e3 / speed['tokens_per_s'] if speed else result['latency_ms']['median']:.1f}"
            if result["case"]["dynamic"]:
                against = race["results"][PLAIN]
                dynamic.append(
                    [title, f"{against['latency_ms']['median']:.1f}", ms, _interval(against["speedup"][name])]
                )
            elif RIVAL in race["results"]:
                is_wrong, is_rival = result["status"] == "wrong", name.startswith(RIVAL)
                same = (
                    ""
                    if is_wrong
                    else f"{round(check['top_agreement'] * check['top_answers'])} of {check['top_answers']}"
                )
                same = f"{sentences['same'][name]} of {sentences['total']}" if sentences else same
                label = f"{RIVAL} ({result['details']['graph']})" if is_rival else name
                rivals = [own for other, own in speedups.items() if other.startswith(RIVAL)]
                over_plain = ratio(speedups[PLAIN]) if name != PLAIN else ""
                over_rival = "" if is_rival else ratio(min(rivals, key=lambda each: each["ratio"]))
                error = "`wrong`" if is_wrong else f"{check['relative_error']:.1e}"
                rows.append([title, label, ms, over_plain, over_rival, error, same])
    header = ["model", "precision", "ms", "over our fp32", "over the fastest rival", "error", "same top answer"]
    fill(PERFORMANCE, "precision", table(header, rows))
    fill(PERFORMANCE, "dynamic", table(["model", "static ms", "dynamic ms", "dynamic time over static"], dynamic))


def _interval(found: dict[str, float]) -> str:
    return f"{found['ratio']:.2f} ({found['low']:.2f}-{found['high']:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("names", nargs="*", metavar="RACE", help="runs only these, and writes no tables")
    given = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("sharkbench").setLevel(logging.INFO)
    races = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for race in tomllib.loads((ROOT / "tank/speed.toml").read_text())["variants"]:
            path = folder / f"variants-{race['name']}.json"
            if race["name"] in (given.names or [race["name"]]):
                if not path.exists():
                    path.write_text(json.dumps(measure(race)))
                races[race["name"]] = json.loads(path.read_text())
    if not given.names:
        write(races)


if __name__ == "__main__":
    main()
