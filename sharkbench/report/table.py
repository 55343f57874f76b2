"""The table of one Case, as cells of text. The terminal and Markdown both show this."""

from dataclasses import dataclass, field

from sharkbench.core.result import Result, Speedup
from sharkbench.report.verdict import verdict, winners_command
from sharkbench.text import counted

BASELINES = ("ort", "torch")
NOTHING = "-"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    remarks: list[str] = field(default_factory=list)
    verdict: str | None = None
    command: tuple[str, str] | None = None
    may_turn: bool = False


def tables(results: list[Result]) -> list[Table]:
    return [_table(group) for group in by_case(results)]


def by_case(results: list[Result]) -> list[list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.case_id, []).append(result)
    return list(groups.values())


def baseline_of(results: list[Result]) -> str | None:
    timed = [result.engine for result in results if result.latency_ms]
    return next((name for name in (*BASELINES, *timed[::-1]) if name in timed), None)


def title_of(result: Result, *others: Result) -> str:
    """It names the target's device, which a baseline may not be on."""
    case, threads = result.case, result.threads
    placed = [each for each in (result, *others) if each.on_target and each.toolchain]
    device = (placed or [result])[0].device
    where = f"{counted(threads, 'thread')} of {device}"
    if case.backend != "cpu" or result.status == "compiled":
        where = f"{case.target} ({device})" if placed else case.target
    facts = [
        case.task,
        case.shape_label,
        case.precision + " with TF32" * case.tf32,
        case.capture != "fx" and f"from {case.capture}",
        where,
    ]
    return f"{case.model}: {', '.join(fact for fact in facts if fact)}"


def _table(results: list[Result]) -> Table:
    baseline = baseline_of(results)
    cells = [_cells(result, baseline) for result in results]
    header = [name for name in cells[0] if any(row[name] != NOTHING for row in cells)]
    return Table(
        title_of(*results),
        header,
        [[row[name] for name in header] for row in cells],
        _remarks(results),
        verdict(results),
        winners_command(results),
        may_turn=True,
    )


def _cells(result: Result, baseline: str | None) -> dict[str, str]:
    variant = result.recipe or result.details.get("graph")
    labels = [
        variant,
        result.recipe not in (None, result.case.recipe) and result.case.capture != "onnx" and "fallback",
        result.software_device and "software device",
        not result.on_target and "on the CPU",
        result.precision != result.case.precision and f"in {result.precision}",
        result.case.tf32 and result.toolchain and not result.tf32 and "no TF32",
    ]
    variant = ", ".join(label for label in labels if isinstance(label, str))
    check, is_lower = result.check, result.case.precision != "fp32" or result.case.tf32
    error = result.check and result.check.relative_error
    latency = result.latency_ms
    return {
        "engine": f"{result.engine} ({variant})" if variant else result.engine,
        "check": result.outcome + (f" {error:.1e}" if isinstance(error, float) and result.status != "failed" else ""),
        "bound": f"{check.bound:.1e}" if is_lower and check and check.bound else NOTHING,
        "same top answer": (
            f"{round(check.top_agreement * check.top_answers)} of {check.top_answers}"
            if is_lower and check and check.top_agreement is not None
            else NOTHING
        ),
        **(_generation_cells(result, baseline) if result.case.new_tokens else {}),
        "median ms": _number(latency.median if latency else None),
        "p90 ms": _number(latency.p90 if latency and not result.generation else None),
        "items/s": _number(None if result.generation else result.items_per_s),
        f"speed-up vs {baseline}": _speedup(result, result.speedup, baseline),
        "peak MB": _number(result.peak_memory_mb),
        "device MB": _number(result.device_memory_mb),
        "compile s": _number(result.compile_s) + (" (cached)" if result.cached else ""),
        "load s": _number(result.load_s),
        "first ms": _number(result.first_call_ms),
        "size MB": _number(result.size_mb),
        "weights": "+".join(result.weight_types or ()) or NOTHING,
    }


def _generation_cells(result: Result, baseline: str | None) -> dict[str, str]:
    speed = result.generation
    spread = speed.token_ms if speed else None
    return {
        "first token ms": _number(speed.first_token_ms if speed else None),
        "prefill tokens/s": _number(speed.prefill_tokens_per_s if speed else None),
        f"prefill vs {baseline}": _speedup(result, speed.prefill_speedup if speed else None, baseline),
        "decode tokens/s": _number(speed.tokens_per_s if speed else None),
        "ms a token, p10-p90": f"{_number(spread['p10'])}-{_number(spread['p90'])}" if spread else NOTHING,
        f"decode vs {baseline}": _speedup(result, speed.decode_speedup if speed else None, baseline),
        "real-time factor": _number(speed.real_time_factor if speed else None),
    }


def _number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.4f}"


def _speedup(result: Result, speedups: dict[str, Speedup] | None, baseline: str | None) -> str:
    if speedups and result.engine == baseline:
        return "baseline"
    if (speedup := (speedups or {}).get(baseline or "")) is None:
        return NOTHING
    if speedup.low is None:
        return f"{speedup.ratio:.2f}x (no interval)"
    return f"{speedup.ratio:.2f}x ({speedup.low:.2f}-{speedup.high:.2f})" + (
        "" if speedup.is_shown else " no difference shown"
    )


def _remarks(results: list[Result]) -> list[str]:
    """Errors and notes, each said once for all the engines that it is true of."""
    engines: dict[str, list[str]] = {}
    for result in results:
        error = [f"{result.status} at {result.stage}: {result.error}"] if result.error else []
        excused = ["passed by being about as near to a float64 run as PyTorch is."] * bool(
            result.status == "ok" and result.check and result.check.needed_float64
        )
        left = [f"A reproducer is in {result.reproducer}"] if result.reproducer else []
        for remark in (*error, *excused, *result.notes, *left):
            engines.setdefault(remark, []).append(result.engine)
    return [f"{', '.join(names)}: {remark}" for remark, names in engines.items()]
