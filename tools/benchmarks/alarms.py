"""Tests the nightly's speed verdicts with real races. Run it on an idle machine.

PYTHONPATH=. .venv/bin/python tools/benchmarks/alarms.py [--equal 100] [--slowed 20] [--loads idle,bursts]
    [--layers 20 22]

A module races a copy of itself, which a night would not race at all, and one with more layers. The baseline
runs on the kept runtime of a build folder that has since been overwritten.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

from sharkbench.measure.change import Rule, judge_change
from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import Settings
from sharkbench.suite.night import Race
from sharkbench.suite.racing import race_artifacts
from sharkbench.toolchains.folders import keep_installed_runtime, toolchain_in
from tests.nights import build_folder
from tests.support import Function, build_artifact, workload

RULE, NIGHTS = Rule(cases=300), 400
BURSTS = """
import random, time
while True:
    time.sleep(random.uniform(0.1, 2))
    until = time.monotonic() + random.uniform(0.1, 2)
    while time.monotonic() < until:
        bytes(1 << 22)
"""


def chain(layers: int, folder: Path) -> Path:
    """One layer again and again, so that time grows with their number. A call has a fixed cost too."""

    def forward(module: Function, x: torch.Tensor) -> torch.Tensor:
        for _ in range(layers):
            x = torch.tanh(module.layer(x))
        return x

    load = workload(Function(forward, layer=torch.nn.Linear(256, 256)), (torch.randn(128, 256),))
    return build_artifact(load, folder, "stock")


@contextmanager
def bursts() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BURSTS]) as process:
        try:
            yield
        finally:
            process.kill()


def nights_with_an_alarm(races: list[Race]) -> int:
    """Each made-up race is a stretch of consecutive real sets, so that their shared background load is kept."""
    sets, random = np.concatenate([race.first + race.second for race in races]), np.random.default_rng(0)

    def race(count: int) -> list[float]:
        return sets.take(random.integers(len(sets)) + np.arange(count), mode="wrap").tolist()

    return sum(any(judge_change(race, RULE).judgement == "slower" for _ in range(RULE.cases)) for _ in range(NIGHTS))


def summary(races: list[Race]) -> str:
    ratio = geometric_mean(1 / race.speedup.ratio for race in races if race.speedup)
    suspects = sum(bool(race.second) for race in races)
    return f"{dict(Counter(race.verdict for race in races))}, {suspects} suspects, time {ratio - 1:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--equal", type=int, default=100)
    parser.add_argument("--slowed", type=int, default=20)
    parser.add_argument("--loads", default="idle,bursts")
    parser.add_argument("--layers", type=int, nargs=2, default=[20, 22], metavar=("BASELINE", "SLOWED"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, open_run(Settings()) as run:
        folder = Path(name)
        old, slowed = (chain(layers, folder) for layers in given.layers)
        equal = shutil.copytree(old, folder / "copy")
        kept = toolchain_in(run.cache, build_folder(folder / "build", bindings=True)).runtime
        build_folder(folder / "build", call_ms=1)
        tonight = keep_installed_runtime(run.cache)

        def races(new: Path, count: int) -> list[Race]:
            return [race_artifacts(run, (new, tonight), (old, kept), "", RULE) for _ in range(count)]

        for load in given.loads.split(","):
            with bursts() if load == "bursts" else nullcontext():
                if same := races(equal, given.equal):
                    print(f"{load}, equal: {summary(same)}", flush=True)
                    print(f"{load}, nights with an alarm: {nights_with_an_alarm(same)} of {NIGHTS}", flush=True)
                if slower := races(slowed, given.slowed):
                    print(f"{load}, slowed: {summary(slower)}", flush=True)


if __name__ == "__main__":
    main()
