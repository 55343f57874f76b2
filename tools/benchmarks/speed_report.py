"""Writes what speed.py measured between the markers of docs/performance.md and the README, and draws the chart."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

ROOT = Path(__file__).parents[2]
PERFORMANCE, README, CHART = ROOT / "docs/performance.md", ROOT / "README.md", ROOT / "docs/performance.svg"
RIVALS = {
    "ort": "ONNX Runtime",
    "openvino": "OpenVINO",
    "torch-compile": "torch.compile",
    "torch": "PyTorch",
    "stock": "stock IREE",
}


@dataclass(frozen=True)
class Row:
    """`results` holds the Results as JSON by engine, with the stock recipe's as `stock`."""

    name: str
    change: str
    results: dict[str, dict[str, Any]]

    def against(self, rival: str, engine: str = "iree") -> dict[str, float] | None:
        return (self.results[engine]["speedup"] or {}).get(rival)

    def speedup(self, rival: str, interval: bool = True) -> str:
        found = self.against(rival)
        if found is None:
            return self.results[rival if self.results["iree"]["status"] == "ok" else "iree"]["status"]
        return ratio(found, interval)

    def ms(self, engine: str) -> str:
        result = self.results[engine]
        return f"{result['latency_ms']['median']:.1f}" if result["latency_ms"] else result["status"]

    def build_seconds(self) -> str:
        tuned, stock = (self.results[name]["compile_s"] for name in ("iree", "stock"))
        return f"{tuned:.0f} / {stock:.0f} = {tuned / stock:.2f}" if tuned and stock else "-"

    def faults(self) -> list[str]:
        return [
            f"{self.name} {self.change}: {engine} is {result['status']}: {result['error'] or result['notes']}"
            for engine, result in self.results.items()
            if result["status"] != "ok" or (engine == "iree" and result["recipe"] != "tuned")
        ]


def ratio(found: dict[str, float], interval: bool = True) -> str:
    """A loss is in bold."""
    centre = f"{found['ratio']:.2f}" if found["ratio"] >= 1 else f"**{found['ratio']:.2f}**"
    return f"{centre} ({found['low']:.2f}-{found['high']:.2f})" if interval else centre


def write_headline(rows: list[Row]) -> None:
    means = [_mean(rows, rival) for rival in RIVALS]

    def speedups(interval: bool) -> str:
        lines = [[row.name, *(row.speedup(rival, interval) for rival in RIVALS)] for row in rows]
        return table(["speed-up over", *RIVALS.values()], [*lines, ["geometric mean", *means]])

    header = ["median ms", "sharkbench", *RIVALS.values(), "build s, tuned / stock"]
    times = [[row.name, *map(row.ms, ["iree", *RIVALS]), row.build_seconds()] for row in rows]
    fill(PERFORMANCE, "headline", f"{speedups(interval=True)}\n\n{table(header, times)}")
    fill(README, "headline", speedups(interval=False))
    _draw(rows)


def write_carry_over(rows: list[Row]) -> None:
    header = ["model", "ms", "over ONNX Runtime", "over stock IREE", "build s, tuned / stock"]
    lines = [
        [
            ", ".join(filter(None, (row.name, row.change))),
            row.ms("iree"),
            row.speedup("ort"),
            row.speedup("stock"),
            "" if row.change else row.build_seconds(),
        ]
        for row in rows
    ]
    fill(PERFORMANCE, "carry-over", table(header, lines))


def write_tasks(rows: list[Row]) -> None:
    header = ["task", "model", "shape", "ms", "over ONNX Runtime"]
    lines = [
        [
            f"`{row.results['iree']['case']['task']}`",
            row.name,
            row.change,
            row.ms("iree"),
            row.speedup("ort"),
        ]
        for row in rows
    ]
    fill(PERFORMANCE, "tasks", table(header, lines))


def _mean(rows: list[Row], rival: str) -> str:
    """Only of the whole set: a mean that left out a failure would flatter."""
    found = [row.against(rival) for row in rows]
    return f"{geometric_mean(each['ratio'] for each in found if each):.2f}" if all(found) else "-"


def table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))


def fill(path: Path, name: str, content: str) -> None:
    pattern = rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)"
    text, count = re.subn(pattern, lambda _: f"{content}\n", path.read_text(), flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{path} needs one pair of lines <!-- {name} --> and <!-- /{name} -->.")
    path.write_text(text)


def _draw(rows: list[Row]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    engines = {"iree": "sharkbench", **{name: label for name, label in RIVALS.items() if name != "ort"}}
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(engines)
    for position, (engine, label) in enumerate(engines.items()):
        found = {number: each for number, row in enumerate(rows) if (each := row.against("ort", engine))}
        axes.bar(
            [number + (position - (len(engines) - 1) / 2) * width for number in found],
            [each["ratio"] for each in found.values()],
            width,
            yerr=[[abs(each[end] - each["ratio"]) for each in found.values()] for end in ("low", "high")],
            label=label,
            error_kw={"linewidth": 0.8},
        )
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label=RIVALS["ort"])
    axes.set_xticks(range(len(rows)), [row.name for row in rows])
    axes.set_ylabel("speed against ONNX Runtime")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(engines) + 1, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sharkbench"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})
