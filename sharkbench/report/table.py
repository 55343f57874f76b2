"""The table of one Case, as cells of text. The terminal and Markdown both show this."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from sharkbench.core.precision import LOW_BITS
from sharkbench.core.result import QuantisationLoss, Result, Speedup
from sharkbench.report.verdict import verdict, winners_command
from sharkbench.text import counted, some_of

BASELINES = ("ort", "torch")
NOTHING = "-"
# These are aligned to the left, like the first.
TEXT_COLUMNS = (
    "layers", "outcome", "task", "shape", "status", "machine", "suite", "line", "flags", "input", "label", "reference",
    "answer",
)  # fmt: skip
# Where in a Result each column's figure is. A table has the columns that any of its Results has a figure for.
FIGURES = {
    "first token ms": "generation.first_token_ms",
    "prefill tokens/s": "generation.prefill_tokens_per_s",
    "prefill vs {baseline}": "generation.prefill_speedup",
    "decode tokens/s": "generation.tokens_per_s",
    "ms a token, p10-p90": "generation.token_ms",
    "decode vs {baseline}": "generation.decode_speedup",
    "real-time factor": "generation.real_time_factor",
    "median ms": "latency_ms.median",
    "p90 ms": "latency_ms.p90",
    "p99 ms": "latency_ms.p99",
    "steps/s": "training.steps_per_s",
    "samples/s": "training.samples_per_s",
    "items/s": "items_per_s",
    "speed-up vs {baseline}": "speedup",
    "peak MB": "peak_memory_mb",
    "device MB": "device_memory_mb",
    "compile s": "compile_s",
    "load s": "load_s",
    "first ms": "first_call_ms",
    "size MB": "size_mb",
}
# A column gives way to a finer one of the same kind.
FINER = {"p90 ms": {"ms a token, p10-p90"}, "items/s": {"decode tokens/s", "samples/s"}}


@dataclass(frozen=True)
class Point:
    """One engine's speed, and its quality with an interval. `kind` picks its colour."""

    name: str
    speed: float
    value: float
    low: float
    high: float
    kind: str
    is_chosen: bool


@dataclass(frozen=True)
class Table:
    """A page may also plot it: its `points` on the `axis` of a metric with a `limit`, or its Results' speed-ups."""

    title: str
    header: list[str]
    rows: list[list[str]]
    remarks: list[str] = field(default_factory=list)
    verdict: str | None = None
    command: tuple[str, str] | None = None
    may_transpose: bool = False
    points: list[Point] = field(default_factory=list)
    axis: str = ""
    limit: float | None = None
    results: list[Result] = field(default_factory=list)


def tables(results: list[Result]) -> list[Table]:
    return [_table(group) for group in by_case(results)]


def by_case(results: list[Result]) -> list[list[Result]]:
    """And by load."""
    groups: dict[tuple[str, int | None], list[Result]] = {}
    for result in results:
        groups.setdefault((result.case_id, result.concurrency), []).append(result)
    return list(groups.values())


def baseline_of(results: list[Result]) -> str | None:
    timed = [result.engine for result in results if result.latency_ms]
    return next((name for name in (*BASELINES, *timed[::-1]) if name in timed), None)


def figure(result: Result, path: str) -> Any:
    """The value at a dotted path in a Result, or None if a part on the way is absent."""
    return reduce(lambda part, name: part and getattr(part, name), path.split("."), result)


def speedup_text(speedup: Speedup, digits: int = 2) -> str:
    """As in 1.20x (1.15-1.26), or the ratio alone if it has no interval."""

    def text(ratio: float) -> str:
        return f"{ratio:.{digits}f}" if ratio >= 0.095 else f"{ratio:.2g}"

    interval = f" ({text(speedup.low)}-{text(speedup.high)})" if speedup.low and speedup.high else ""
    return f"{text(speedup.ratio)}x{interval}"


def caveat_of(speedup: Speedup) -> str:
    if speedup.low is None:
        return "(no interval)"
    return "" if speedup.is_shown else "too few sets to tell" if speedup.is_too_wide else "no difference shown"


def reproducer_remark(folder: object) -> list[str]:
    return [f"A reproducer is in {folder}"] if folder else []


def merged_remarks(remarks: Iterable[tuple[str, str]], most: int) -> list[str]:
    """Says each remark once, after at most so many of the names that it is true of."""
    names: dict[str, list[str]] = {}
    for name, remark in remarks:
        names.setdefault(remark, []).append(name)
    return [f"{some_of(own, most)}: {remark}" for remark, own in names.items()]


def title_of(result: Result, *others: Result) -> str:
    case = result.case
    facts = [
        case.task,
        case.training_label,
        case.shape_label,
        case.precision + " with TF32" * case.tf32,
        case.capture != "fx" and f"from {case.capture}",
        result.concurrency and counted(result.concurrency, "client"),
        where_of(result, *others),
    ]
    return f"{case.model}: {', '.join(fact for fact in facts if fact)}"


def where_of(result: Result, *others: Result) -> str:
    """The target's device, which a baseline may not be on."""
    case, threads = result.case, result.threads
    placed = [each for each in (result, *others) if each.on_target and each.toolchain]
    device = (placed or [result])[0].device
    if case.backend != "cpu" or result.status == "compiled" or (case.target != "cpu" and not placed):
        return f"{case.target} ({device})" if placed else case.target
    return f"{counted(threads, 'thread')} of {device}"


def _table(results: list[Result]) -> Table:
    baseline = baseline_of(results)
    cells = [_cells(result, baseline) for result in results]
    known = [name for name in cells[0] if any(row[name] != NOTHING for row in cells)]
    header = [name for name in known if FINER.get(name, set()).isdisjoint(known)]
    rows = [[row[name] for name in header] for row in cells]
    remarks = merged_remarks(((each.engine, remark) for each in results for remark in remarks_of(each)), len(results))
    return Table(
        title_of(*results), header, rows, remarks, verdict(results), winners_command(results), True, results=results
    )


def engine_label(result: Result) -> str:
    variant = result.recipe or result.details.get("graph")
    is_by_design = result.case.capture == "onnx" and not any(note.startswith("Uses stock") for note in result.notes)
    labels = [
        variant,
        result.recipe not in (None, result.case.recipe) and not is_by_design and "fallback",
        result.software_device and "software device",
        not result.on_target and "on the CPU",
        result.precision != result.case.precision and f"in {result.precision}",
        result.case.tf32 and result.toolchain and not result.tf32 and "no TF32",
    ]
    variant = ", ".join(label for label in labels if isinstance(label, str))
    return f"{result.engine} ({variant})" if variant else result.engine


def _cells(result: Result, baseline: str | None) -> dict[str, str]:
    check, is_lower = result.check, result.case.precision != "fp32" or result.case.tf32
    # These two columns compare with fp32, and the check of rounded weights does not.
    loss, is_rounded = result.quantisation_loss, result.precision in LOW_BITS
    top, answers = (
        (loss, loss.answers) if loss else (None, 0) if is_rounded or not check else (check, check.top_answers)
    )
    error = result.check and result.check.relative_error
    figures = {name.format(baseline=baseline): _text(result, path, baseline) for name, path in FIGURES.items()}
    figures |= dict.fromkeys(("p90 ms",) if result.concurrency else ("p99 ms",), NOTHING)
    figures["compile s"] += " (cached)" * bool(result.cached)
    return {
        "engine": engine_label(result),
        "check": result.outcome + (f" {error:.1e}" if isinstance(error, float) and result.status != "failed" else ""),
        "bound": f"{check.bound:.1e}" if is_lower and check and check.bound else NOTHING,
        "same top answer": (
            f"{round(top.top_agreement * answers)} of {answers}"
            if is_lower and top and top.top_agreement is not None
            else NOTHING
        ),
        "cosine": f"{top.cosine:.5f}" if is_lower and top and top.cosine is not None else NOTHING,
        **_loss_cells(result.quantisation_loss),
        "streams": str(result.streams or NOTHING),
        **figures,
        "weights": "+".join(result.weight_types or ()) or NOTHING,
    }


def _loss_cells(loss: QuantisationLoss | None) -> dict[str, str]:
    loss = loss or QuantisationLoss(None, 0)
    return {
        "error vs fp32": NOTHING if loss.relative_error is None else f"{loss.relative_error:.1e}",
        "KL vs fp32": NOTHING if loss.kl_divergence is None else f"{loss.kl_divergence:.4f}",
        "perplexity": f"{loss.perplexity:.2f} (fp32 {loss.reference_perplexity:.2f})" if loss.perplexity else NOTHING,
    }


def _text(result: Result, path: str, baseline: str | None) -> str:
    """A figure is a number, a spread, or the speed-ups over the other engines."""
    value = figure(result, path)
    if not isinstance(value, dict):
        return number_text(value)
    if "p10" in value:
        return f"{number_text(value['p10'])}-{number_text(value['p90'])}"
    if not (speedup := value.get(baseline)):
        return "baseline" if value and result.engine == baseline else NOTHING
    return f"{speedup_text(speedup)} {caveat_of(speedup)}".strip()


def number_text(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.4f}"


def remarks_of(result: Result) -> list[str]:
    remarks = [f"{result.status} at {result.stage}: {result.error}"] if result.error else []
    if result.status == "ok" and result.check and result.check.needed_float64:
        remarks.append("passed by being about as near to a float64 run as PyTorch is.")
    return [*remarks, *result.notes, *reproducer_remark(result.reproducer)]
