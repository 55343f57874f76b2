"""Times `report` on a made-up history of 365 runs of 1,000 Cases, and its first page in Chromium.

PYTHONPATH=. .venv/bin/python tools/benchmarks/long_history.py FOLDER
"""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

from sharkbench.suite.history.database import open_history
from sharkbench.suite.night import Outcome
from tests.browser import chromium
from tests.nights import made_up, record
from tests.support import SHARKBENCH

RUNS, MODELS, TARGETS = 365, 500, ("cpu", "vulkan")


def outcome(model: int, target: str, day: int) -> Outcome:
    """Every figure moves every night, which is the most work for a report."""
    name, case, size = f"model-{model}", {"target": target}, (model + 20) * random.uniform(1, 1.02)
    if (model + day // 40) % 25 == 0:
        return made_up(name, "failed", error=f"error: no lowering for op{model % 7}", case=case)
    figures = {"module_bytes": int(size * 1e4), "scratch_bytes": int(size * 1e5), "compiler_bytes": int(size * 1e7)}
    figures |= {"dispatches": int(size), "relative_error": size * 1e-8, "compile_s": size * random.uniform(0.1, 0.12)}
    return made_up(name, ratio=random.gauss(1, 0.01), case=case, **figures)


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    random.seed(0)
    with open_history(folder / "history") as history:
        for day in range(len(history.nights()), RUNS):
            record(history, day, [outcome(model, target, day) for model in range(MODELS) for target in TARGETS])
        print(f"history: {history.path.stat().st_size / 1e6:.0f} MB")
    started, own = time.perf_counter(), os.environ | {"SHARKBENCH_HISTORY": str(folder / "history")}
    subprocess.run([SHARKBENCH, "report", "-o", folder / "site"], env=own, check=True)
    size = sum(path.stat().st_size for path in (folder / "site").rglob("*"))
    print(f"report: {time.perf_counter() - started:.1f} s, {size / 1e6:.0f} MB")
    with chromium() as browser:
        for page in ("index", "grid"):
            browser.get((folder / f"site/{page}.html").as_uri())
            loaded = browser.execute_script("return performance.getEntriesByType('navigation')[0].duration")
            print(f"{page}.html: {loaded:.0f} ms")


if __name__ == "__main__":
    main()
