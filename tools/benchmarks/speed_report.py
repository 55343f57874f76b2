"""Writes speed.py's figures between the markers of docs/performance.md and the README, and draws the chart."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

from sharkbench.measure.statistics import speedup

# The rivals of tank/speed.toml that a table treats apart.
OURS, ORT, STOCK = "sharkbench", "ONNX Runtime", "stock IREE"
WIDE, INT8_RIVAL, DYNAMIC = "no narrow weights", "ONNX Runtime, int8", "dynamic"
DYNAMIC_RIVAL = "ONNX Runtime, dynamic"
EXPORTERS = ("dynamo", "torchscript")
FILE_TYPES = ("Q4_0", "Q4_K_M")
PHASES = {"first token": "prefill_speedup", "decode": "decode_speedup", "end to end": None}
# A phase that no Result has: the end of a generation, when the cache is longest.
LAST_STEPS = 100
LAST = f"last {LAST_STEPS} tokens"


@dataclass(frozen=True)
class Race:
    """`race` is what was planned, `results` holds the Results as JSON by rival, and `more` any other figures."""

    race: dict[str, Any]
    results: dict[str, dict[str, Any]]
    more: dict[str, Any]

    @property
    def name(self) -> str:
        return self.race["name"]

    def over(self, rival: str, of: str = OURS, phase: str | None = None) -> dict[str, float] | None:
        """None unless both were timed."""
        result = self.results[of]
        if phase == LAST:
            return asdict(speedup(self._last(of), self._last(rival))) if self.over(rival, of) else None
        return (((result["generation"] or {}).get(phase) if phase else result["speedup"]) or {}).get(rival)

    def _last(self, of: str) -> list[list[list[float]]]:
        by_process = self.results[of]["generation"]["steps_ms"]
        return [[[sum(steps[1:][-LAST_STEPS:])] for steps in calls] for calls in by_process]

    def cell(self, rival: str, of: str = OURS, phase: str | None = None, interval: bool = True) -> str:
        """A loss is in bold, and one that was not timed shows its status."""
        if not (found := self.over(rival, of, phase)):
            return self.results[rival if self.results[of]["latency_ms"] else of]["status"]
        centre = f"{found['ratio']:.2f}" if found["ratio"] >= 1 else f"**{found['ratio']:.2f}**"
        return f"{centre} ({found['low']:.2f}-{found['high']:.2f})" if interval else centre

    def ms(self, of: str = OURS) -> str:
        result = self.results[of]
        return f"{result['latency_ms']['median']:.1f}" if result["latency_ms"] else result["status"]

    def faults(self) -> list[str]:
        """Those who were planned and did not pass, or fell back to another recipe."""
        return [
            f"{self.name}: {name} is {result['status']}: {result['error'] or result['notes']}"
            for name, result in self.results.items()
            if name in (OURS, *self.race["against"])
            and (result["status"] != "ok" or result["recipe"] not in (None, result["case"]["recipe"]))
        ]


def table(header: list[str], lines: list[list[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([first, "|---|" + "---:|" * (len(header) - 1), *rest])


def mean_of(ratios: list[Any]) -> str:
    """Only of the whole set: a mean that left out a failure would flatter."""
    return f"{geometric_mean(each['ratio'] for each in ratios):.2f}" if all(ratios) else "-"


def means(races: list[Race]) -> list[str]:
    return [mean_of([race.over(rival) for race in races]) for rival in races[0].race["against"]]


def headline(races: list[Race]) -> str:
    def built(race: Race) -> str:
        return "/".join(f"{each:.0f}" if (each := race.results[name]["compile_s"]) else "-" for name in (OURS, STOCK))

    rivals = races[0].race["against"]
    lines = [[race.name, race.ms(), *map(race.cell, rivals), built(race)] for race in races]
    return table(["model", "ms", *rivals, "build s, tuned/stock"], [*lines, ["geometric mean", "", *means(races), ""]])


def short_headline(races: list[Race]) -> str:
    rivals = races[0].race["against"]
    lines = [[race.name, *(race.cell(rival, interval=False) for rival in rivals)] for race in races]
    return table(["speed-up over", *rivals], [*lines, ["geometric mean", *means(races)]])


def others(races: list[Race]) -> str:
    rivals = races[0].race["against"]
    return table(["model", "ms", *rivals], [[race.name, race.ms(), *map(race.cell, rivals)] for race in races])


def training(races: list[Race]) -> str:
    rivals = races[0].race["against"]

    def least(race: Race) -> dict[str, float] | None:
        ratios = [race.over(rival) for rival in rivals]
        return min(ratios, key=lambda each: each["ratio"]) if all(ratios) else None

    def peaks(race: Race) -> str:
        return " / ".join(f"{race.results[name]['peak_memory_mb'] or 0:,.0f}" for name in (OURS, *rivals))

    lines = [[race.name, race.ms(), *map(race.cell, rivals), mean_of([least(race)]), peaks(race)] for race in races]
    last = ["geometric mean", "", *means(races), mean_of(list(map(least, races))), ""]
    return table(
        ["model", "ms", *rivals, "the faster of them", f"peak MB: ours / {' / '.join(rivals)}"], [*lines, last]
    )


def downloaded(races: list[Race]) -> str:
    return others(races)


def exported(races: list[Race]) -> str:
    def as_saved(race: Race, exporter: str) -> dict[str, float] | None:
        """The rival's own choice has raced the file against its fused form."""
        rival = f"{ORT}, {exporter}"
        details, found = race.results[rival]["details"], race.over(rival, exporter)
        speeds = details.get("relative_speeds", {details.get("graph"): 1})
        return (
            {"ratio": found["ratio"] * speeds[details["graph"]] / speeds["plain"]}
            if found and "plain" in speeds
            else None
        )

    lines = []
    for exporter in EXPORTERS:
        rivals = (f"{ORT}, {exporter}", OURS)
        for race in races:
            cells = [mean_of([as_saved(race, exporter)]), *(race.cell(rival, exporter) for rival in rivals)]
            lines.append([f"{race.name}, {exporter}", race.ms(exporter), *cells])
        columns = [[as_saved(race, exporter) for race in races]]
        columns += [[race.over(rival, exporter) for race in races] for rival in rivals]
        lines.append([f"geometric mean, {exporter}", "", *map(mean_of, columns)])
    return table(["file", "ms", f"{ORT} on the same file", f"{ORT} at its best", "ours from PyTorch"], lines)


def generation(races: list[Race]) -> str:
    speedups, rates = [], []
    for race in races:
        for rival in race.race["against"]:
            label, of, over = (f"{race.name}, {WIDE}", WIDE, ORT) if rival == WIDE else (race.name, OURS, rival)
            speedups.append([label, over, *(race.cell(over, of, phase) for phase in PHASES.values())])
        speed = race.results[OURS]["generation"]
        sizes = (race.results[OURS]["size_mb"], race.more["cache_mb"], *race.more["peaks_mb"])
        times = [f"{speed['first_token_ms']:.0f}", f"{speed['tokens_per_s']:.1f}", bandwidth(race)]
        rates.append([race.name, *times, *(f"{each:,.0f}" for each in sizes)])
    header = ["model", "first token ms", "tokens/s", "GB/s", "weights MB", "cache MB", "peak MB", "1,000 tokens later"]
    return f"{table(['model', 'over', *PHASES], speedups)}\n\n{table(header, rates)}"


def bandwidth(race: Race) -> str:
    """A step reads each weight once, and the cache so far. An encoder's weights are not read, so it has no figure."""
    result = race.results[OURS]
    if result["case"]["task"] != "text-generation":
        return "-"
    prompt, new = result["case"]["prompt_len"], result["case"]["new_tokens"]
    step_mb = result["size_mb"] + race.more["cache_mb"] * (prompt + new / 2) / (prompt + new)
    return f"{step_mb * result['generation']['tokens_per_s'] / 1e3:.1f} of {race.more['gb_per_s']:.1f}"


def base_name(rival: str) -> str:
    """Without the settings that follow a comma."""
    return rival.split(",")[0]


def fastest_rival(race: Race, phase: str | None) -> str:
    """One that was not timed comes first, so that its status shows in place of a flattering figure."""
    return min(race.race["against"], key=lambda rival: (race.over(rival, OURS, phase) or {"ratio": 0})["ratio"])


def divergence(race: Race, of: str) -> str:
    """Random weights have nothing to lose."""
    loss = race.results[of]["quantisation_loss"]
    return f"{loss['kl_divergence']:.3f}" if loss and loss["perplexity"] else "-"


def int4(races: list[Race], *more: str) -> str:
    speedups, rates, phases = [], [], [*list(PHASES.values())[:2], *more]
    for race in races:
        rivals = {phase: fastest_rival(race, phase) for phase in phases}
        cells = [f"{race.cell(rival, OURS, phase)} over {rival}" for phase, rival in rivals.items()]
        speedups.append([race.name, *cells, bandwidth(race)])
        for name in (name for name in (OURS, *FILE_TYPES) if name in race.results):
            speeds = [each["generation"] or {} for own, each in race.results.items() if base_name(own) == name]
            best = [max(each.get(rate, 0) for each in speeds) for rate in ("prefill_tokens_per_s", "tokens_per_s")]
            result = race.results[name]
            perplexity = (result["quantisation_loss"] or {}).get("perplexity")
            sizes = [f"{each or 0:,.0f}" for each in (*best, result["size_mb"])]
            label = name if result["status"] == "ok" else f"{name}, `{result['status']}`"
            rates.append([race.name, label, *sizes, divergence(race, name), f"{perplexity:.2f}" if perplexity else "-"])
    header = ["model", "engine", "prefill tokens/s", "decode tokens/s", "MB", "KL", "perplexity"]
    return f"{table(['model', 'prefill', 'decode', *more, 'GB/s'], speedups)}\n\n{table(header, rates)}"


def llm(races: list[Race]) -> str:
    return int4(races, LAST)


def large_llm(races: list[Race]) -> str:
    def cells(race: Race) -> list[str]:
        result = race.results[OURS]
        speed, status = result["generation"], f"`{result['status']}`"
        last = [each for calls in speed["steps_ms"] for steps in calls for each in steps[1:][-LAST_STEPS:]]
        rates = [f"{each:,.1f}" for each in (speed["prefill_tokens_per_s"], speed["tokens_per_s"], 1e3 / mean(last))]
        sizes = [f"{result[name]:,.0f}" for name in ("size_mb", "peak_memory_mb")]
        return [race.name, *rates, *sizes, status, f"{result['check']['relative_error']:.1e}"]

    header = ["model", "prefill tokens/s", "decode tokens/s", LAST, "MB", "peak MB", "check", "error"]
    return table(header, list(map(cells, races)))


def short_int4(races: list[Race]) -> str:
    def cells(race: Race) -> list[str]:
        ours = [race.cell(fastest_rival(race, phase), OURS, phase, interval=False) for phase in PHASES.values()]
        return [race.name, *ours, " / ".join(divergence(race, name) for name in (OURS, *FILE_TYPES))]

    return table(["speed-up over llama.cpp", *PHASES, f"KL: ours / {' / '.join(FILE_TYPES)}"], list(map(cells, races)))


def precision(races: list[Race]) -> str:
    lines = []
    for race in races:
        timed = [name for name in race.results if name.startswith(INT8_RIVAL) and race.over(name)]
        fastest = min(timed, key=lambda name: race.over(name)["ratio"], default=INT8_RIVAL)
        for name, result in race.results.items():
            is_rival, check = name.startswith(INT8_RIVAL), result["check"]
            label = f"{INT8_RIVAL} ({result['details'].get('graph')})" if is_rival else result["precision"]
            speedups = ["" if name == OURS else race.cell(OURS, name), "" if is_rival else race.cell(fastest, name)]
            error, same = f"`{result['status']}`", race.more.get("same_labels", {}).get(name)
            if result["status"] == "ok":
                error = f"{check['relative_error']:.1e}"
                if not same and check["top_answers"]:  # Embeddings have none.
                    same = round(check["top_agreement"] * check["top_answers"]), check["top_answers"]
            lines.append([race.name, label, race.ms(name), *speedups, error, "{} of {}".format(*same) if same else ""])
    return table(["model", "precision", "ms", "over our fp32", "over the rival", "error", "same top answer"], lines)


def dynamic(races: list[Race]) -> str:
    def cost(race: Race) -> str:
        return race.cell(DYNAMIC).replace("*", "")

    lines = [[race.name, race.ms(), race.ms(DYNAMIC), cost(race), race.cell(DYNAMIC_RIVAL, DYNAMIC)] for race in races]
    return table(["model", "static ms", "dynamic ms", "dynamic time over static", f"speed-up over {ORT}"], lines)


def costs(races: list[Race]) -> str:
    (race,) = races
    lines = {
        "`compile-and-bench`, from an empty and a warm cache": "{cold_s:.0f} s, {warm_s:.0f} s",
        "`--help`": "{help_s:.2f} s",
        "peak memory of all processes to build `iree`, and `ort`": "{iree_mb:,.0f} MB, {ort_mb:,.0f} MB",
        "peak memory to load and call the Artifact": "{run_mb:,.0f} MB",
    }
    header = [f"{race.name}, with {race.more['weights_mb']:,.0f} MB of weights", "measured"]
    return table(header, [[what, figure.format(**race.more)] for what, figure in lines.items()])


# Each page's tables, by the name that their markers and tank/speed.toml give them.
PAGES = {
    "docs/performance.md": {
        each.__name__: each
        for each in (
            *(headline, others, training, exported, downloaded),
            *(generation, int4, llm, large_llm, precision, dynamic, costs),
        )
    },
    "README.md": {"headline": short_headline, "int4": short_int4},
}


def write(root: Path, tables: dict[str, list[Race]], origin: dict[str, Any]) -> None:
    ours = (race.results[OURS] for races in tables.values() for race in races if race.results)
    microarchitecture = next((each["details"]["cpu"] for each in ours), "host")
    line = f"Measured on {origin['cpu']} (`{microarchitecture}`), at commit {origin['commit'][:7]}."
    texts = {page: (root / page).read_text() for page in PAGES}
    for page, writers in PAGES.items():
        for name in writers.keys() & tables.keys():
            texts[page] = filled(texts[page], name, f"{writers[name](tables[name])}\n\n{line}")
    if "headline" in tables:
        draw(tables["headline"], root / "docs/performance.svg")
    for page, text in texts.items():
        (root / page).write_text(text)


def filled(text: str, name: str, content: str) -> str:
    pattern = rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)"
    text, count = re.subn(pattern, lambda _: f"{content}\n", text, flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"A page needs one pair of lines <!-- {name} --> and <!-- /{name} -->.")
    return text


def draw(races: list[Race], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    engines = [OURS, *(name for name in races[0].race["against"] if name != ORT)]
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(engines)
    for position, engine in enumerate(engines):
        found = {number: each for number, race in enumerate(races) if (each := race.over(ORT, engine))}
        axes.bar(
            [number + (position - (len(engines) - 1) / 2) * width for number in found],
            [each["ratio"] for each in found.values()],
            width,
            yerr=[[abs(each[end] - each["ratio"]) for each in found.values()] for end in ("low", "high")],
            label=engine,
            error_kw={"linewidth": 0.8},
        )
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label=ORT)
    axes.set_xticks(range(len(races)), [race.name for race in races])
    axes.set_ylabel(f"speed against {ORT}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(engines) + 1, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sharkbench"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
