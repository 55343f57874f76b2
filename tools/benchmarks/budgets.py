"""Measures what a run costs: time from an empty and a warm cache, and memory to build and to run.

.venv/bin/python tools/benchmarks/budgets.py [MODEL] [OPTIONS OF compile]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

SHARKBENCH = str(Path(__file__).parents[1] / "run")
RUN_ARTIFACT = """
import sys, numpy, sharkbench
module = sharkbench.load(sys.argv[1])
inputs = {spec.name: numpy.ones(spec.shape, spec.dtype) for spec in module.signature.entry_points["forward"].inputs}
for _ in range(20):
    module(**inputs)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([SHARKBENCH, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def peak_megabytes(*arguments: str) -> float:
    """Of all our processes together, with shared pages counted once. Looking slows them, so this is not timed."""
    process = psutil.Popen([SHARKBENCH, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"sharkbench {' '.join(arguments)} failed")
    return peak / 1e6


def main() -> None:
    model = sys.argv[1:] or ["distilbert/distilbert-base-uncased-finetuned-sst-2-english"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SHARKBENCH_CACHE"] = f"{folder}/cache"
        print(f"--help: {min(seconds('--help') for _ in range(3)):.2f} s")
        print(f"empty cache: {seconds('compile-and-bench', *model):.0f} s")
        print(f"warm cache: {seconds('compile-and-bench', *model, '--json', f'{folder}/results.json'):.0f} s")
        results = json.loads(Path(folder, "results.json").read_text())["results"]
        weights = next(result["size_mb"] for result in results if result["engine"] == "torch")
        print(f"weights: {weights:.0f} MB")
        for engine in ("ort", "iree"):
            peak = peak_megabytes("compile", *model, "--engine", engine, "--rebuild", "-o", f"{folder}/{engine}")
            print(f"building for {engine}: {peak:.0f} MB, against 3 x weights + 1500 = {3 * weights + 1500:.0f}")
        running = int(subprocess.check_output([sys.executable, "-c", RUN_ARTIFACT, f"{folder}/iree"])) * 1024 / 1e6
        print(f"running the Artifact: {running:.0f} MB, against 1.3 x weights + 200 = {1.3 * weights + 200:.0f}")


if __name__ == "__main__":
    main()
