"""A reproducer for an Artifact that lost its race: both modules, the baseline's tool, and the time of each dispatch."""

import re
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.errors import StageError
from sharkbench.measure.dispatch_times import time_dispatches
from sharkbench.pipeline.failures import flags_of, keep
from sharkbench.pipeline.run import Run
from sharkbench.reproducers import writing
from sharkbench.reproducers.document import BASELINE_FOLDER, Reproducer
from sharkbench.scenarios import tool_calls_in
from sharkbench.suite.night import Race
from sharkbench.suite.racing import Side
from sharkbench.text import markdown_text
from sharkbench.toolchains.runtime import BENCHMARK_TOOL, runtime_tool

ROUNDS, ROUND_MS, MIN_CALLS, MAX_ROWS = 3, 300, 3, 15


def slowdown_reproducer(run: Run, new: Side, old: Side, race: Race) -> Path:
    assert race.speedup and race.latency_ms
    manifest, before, slowdown = Manifest.open(new[0]), Manifest.open(old[0]), 1 / race.speedup.ratio
    flags = before.case.iree_flags
    other = f" and {' '.join(flags) or 'no added flags'}" * (flags != manifest.case.iree_flags)
    error = f"It takes {slowdown:.2f} times as long as with IREE {before.toolchain.get('version')}{other}."
    reproducer = Reproducer(
        "slowdown", manifest.case, "bench", error, manifest.toolchain, flags=flags_of(run, manifest)
    )
    reproducer = replace(
        reproducer, cpu=manifest.cpu, threads=run.threads, baseline=before.toolchain, slowdown=slowdown
    )
    remarks = "The times of single dispatches need the CPU, and runtimes that have `--print_device_statistics`."
    with suppress(StageError), run.using_cpu(alone=True), run.pool.worker((), "bench") as worker:
        calls = max(round(ROUND_MS / race.latency_ms.median), MIN_CALLS)
        times = worker.call("bench", _by_dispatch, [old, new], run.threads, calls) if manifest.backend == "cpu" else []
        remarks = _difference(*times) if times and all(times) else remarks
    return keep(run, reproducer, [manifest.files, before.files], _write, new[0], old, remarks)


def _by_dispatch(sides: list[Side], threads: int, calls: int) -> list[dict[str, float]]:
    """Each side's milliseconds in one call. Dispatches that differ only in their number count as one."""
    rounds: list[list[dict[str, float]]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for own, (folder, runtime) in zip(rounds, sides, strict=True):
            arguments, *_ = tool_calls_in(folder).values()
            times = time_dispatches(folder, arguments, threads, calls, runtime)
            own.append(totals := defaultdict[str, float](float))
            for name, ms in times.each_ms.items():
                totals[re.sub(r".*?dispatch_\d+_?", "", name) or name] += ms * times.counts[name]
    return [{name: median(each[name] for each in own) for name, ms in own[0].items() if ms} for own in rounds]


def _difference(before: dict[str, float], after: dict[str, float]) -> str:
    changes = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
    rows = [
        f"| {markdown_text(name)} | {before.get(name, 0):.3f} | {after.get(name, 0):.3f} | {changes[name]:+.3f} |"
        for name in sorted(changes, key=lambda name: -abs(changes[name]))[:MAX_ROWS]
    ]
    heading = ["## By dispatch", "", "| dispatch | baseline ms | ms | change |", "| --- | ---: | ---: | ---: |"]
    return "\n".join([*heading, *rows])


def _write(folder: Path, reproducer: Reproducer, artifact: Path, old: Side, remarks: str) -> None:
    (folder / BASELINE_FOLDER).mkdir()
    for source in (old[0] / MODULE_FILE, old[0] / WEIGHTS_FILE, runtime_tool(BENCHMARK_TOOL, old[1])):
        if source.exists():
            shutil.copyfile(source, folder / BASELINE_FOLDER / source.name)
    writing.of_artifact(folder, reproducer, "", artifact, remarks)
