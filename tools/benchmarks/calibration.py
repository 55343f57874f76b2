"""Tests the measuring instrument itself. Run it on an idle machine.

    .venv/bin/python tools/benchmarks/calibration.py [MODEL] [--races 40]

An engine races a copy of itself, where the interval should hold 1, and a copy that is slowed by 10%, where it
should not. Then our time for the Artifact is compared with that of IREE's own benchmark tool.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from statistics import geometric_mean, median

import sharkbench
from sharkbench.core.case import Case
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.core.result import Speedup
from sharkbench.core.signature import Arrays, Call
from sharkbench.engines.base import Prepared
from sharkbench.engines.iree import describe_artifact, load_call
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.qualify import Candidate, examine
from sharkbench.pipeline.run import Run, open_run
from sharkbench.request.settings import Settings
from sharkbench.runtime.device import runtime_flags
from sharkbench.scenarios import tool_calls_in

DELAY = 0.10
TOOL_ROUNDS = 15


def load_delayed(prepared: Prepared, threads: int) -> Call:
    call = load_call(prepared, threads)

    def delayed(entry_point: str, inputs: Arrays) -> Arrays:
        started = time.perf_counter()
        outputs = call(entry_point, inputs)
        until = started + (time.perf_counter() - started) * (1 + DELAY)
        while time.perf_counter() < until:
            pass
        return outputs

    return delayed


def candidate(run: Run, artifact: Path, load: Callable[[Prepared, int], Call] = load_call) -> Candidate:
    prepared = replace(describe_artifact(artifact), load=load)
    return examine(run, Case("calibration"), "iree", prepared, artifact / GOLDEN_FOLDER)


def race(run: Run, artifact: Path, number: int) -> dict[str, Speedup]:
    """Three engines with the default settings, as in the main job. Their order changes from race to race."""
    engines = {"own": load_call, "copy": load_call, "slowed": load_delayed}
    order = list(permutations(engines))[number % 6]
    candidates = {name: candidate(run, artifact, engines[name]) for name in order}
    bench(run, candidates)
    return candidates["own"].result.speedup


def ratio_to_irees_tool(run: Run, artifact: Path) -> float:
    """Short runs of the two, in turn, each in a fresh process."""
    ours = candidate(run, artifact)
    calls = max(5, round(0.5 / ours.checked.call_seconds))
    command = [
        Path(sys.executable).with_name("iree-benchmark-module"),
        *tool_calls_in(artifact)["forward"],
        *runtime_flags(run.threads),
        *("--benchmark_min_time=1x", f"--benchmark_repetitions={calls + 2}", "--benchmark_format=json"),
    ]
    ratios = []
    for _ in range(TOOL_ROUNDS):
        ours.process.start()
        our_seconds = median(ours.process.time(calls).seconds)
        ours.process.stop()
        rows = json.loads(subprocess.run(command, cwd=artifact, capture_output=True, check=True).stdout)["benchmarks"]
        ratios.append(
            our_seconds * 1e3 / median([row["real_time"] for row in rows if row["run_type"] == "iteration"][2:])
        )
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--races", type=int, default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        artifact = sharkbench.compile(options.model, output=folder)
        with open_run(Settings()) as run:
            print(f"our time over iree-benchmark-module's: {ratio_to_irees_tool(run, artifact):.3f}", flush=True)
            same, slowed = [], []
            for number in range(options.races):
                speedups = race(run, artifact, number)
                same.append(speedups["copy"])
                slowed.append(speedups["slowed"])
                print(f"race {number + 1}: copy {same[-1]}, slowed {slowed[-1]}", file=sys.stderr, flush=True)
    if same:
        print(f"against a copy, the interval holds 1 in {sum(not each.is_shown for each in same)} of {len(same)}")
        print(f"  its median half-width is {median((each.high - each.low) / 2 for each in same):.1%}")
        print(f"a {DELAY:.0%} delay is found in {sum(each.low > 1 for each in slowed)} of {len(slowed)}")
        print(f"  its mean ratio is {geometric_mean(each.ratio for each in slowed):.3f}")


if __name__ == "__main__":
    # Workers find `Delayed` by its module's name, so this file must be imported rather than only run.
    import os

    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    import calibration

    calibration.main()
