"""Runs the main job on every checkpoint in tank/models.toml, and prints the table of docs/performance.md.

.venv/bin/python tools/benchmarks/models.py [MODEL ...]
"""

import sys
import tomllib
from pathlib import Path

import sharkbench

CATALOG = Path(__file__).parents[2] / "tank" / "models.toml"


def row(model: str) -> list[str]:
    iree, torch, ort = results = sharkbench.compile_and_bench(model)
    if failures := [f"{each.engine} {each.status}: {each.error}" for each in results if each.status != "ok"]:
        sys.exit("\n".join([model, *failures]))
    speedups = [iree.speedup[other] for other in ("ort", "torch")]
    return [
        model + ("" if iree.recipe == "tuned" else f" ({iree.recipe})"),
        *(f"{each.latency_ms.median:.1f}" for each in (iree, ort, torch)),
        *(f"{each.ratio:.2f} ({each.low:.2f}-{each.high:.2f})" for each in speedups),
        ort.details["graph"],
    ]


def main() -> None:
    print("| model | iree ms | ort ms | torch ms | against ort | against torch | ort's graph |")
    print("|---|---:|---:|---:|---:|---:|---|")
    for model in sys.argv[1:] or [each["id"] for each in tomllib.loads(CATALOG.read_text())["models"]]:
        print(f"| {' | '.join(row(model))} |", flush=True)


if __name__ == "__main__":
    main()
