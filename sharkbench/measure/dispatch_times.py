"""Times each dispatch of a compiled module, with the statistics of IREE's own benchmark tool."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sharkbench.errors import StageError
from sharkbench.runtime.device import runtime_flags
from sharkbench.toolchains.runtime import BENCHMARK_TOOL, KeptRuntime, runtime_tool

MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
STATISTIC = re.compile(r"host_execute (\S+) +count=(\d+) total=([\d.]+) (\w+)")


@dataclass(frozen=True)
class DispatchTimes:
    """Means over the calls. A dispatch lasts from the start of its first workgroup to the end of its last.

    `counts` is how often one call runs each.
    """

    call_ms: float
    each_ms: dict[str, float]
    counts: dict[str, int]


def time_dispatches(
    folder: Path, arguments: list[str], threads: int, calls: int, runtime: KeptRuntime | None = None
) -> DispatchTimes:
    command = [
        str(runtime_tool(BENCHMARK_TOOL, runtime)),
        *arguments,
        *runtime_flags(threads),
        "--print_device_statistics=true",
        "--benchmark_format=json",
        f"--benchmark_min_time={calls}x",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise StageError("bench", f"iree-benchmark-module failed: {done.stderr.strip()[-400:]}")
    (run,) = json.JSONDecoder().raw_decode(done.stdout)[0]["benchmarks"]
    found = STATISTIC.findall(done.stdout + done.stderr)
    return DispatchTimes(
        run["real_time"] * MILLISECONDS[run["time_unit"]],
        {name: float(total) * MILLISECONDS[unit] / int(count) for name, count, total, unit in found},
        {name: int(count) // calls for name, count, _, _ in found},
    )
