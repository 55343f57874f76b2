"""An Evaluation as tables: quality beside speed, and the rows whose answers changed."""

from dataclasses import replace

from sharkbench.core.result import Quality, Result
from sharkbench.evaluation.metrics import AGREEMENT
from sharkbench.evaluation.outcome import Evaluation, name_of
from sharkbench.evaluation.scoring import Change
from sharkbench.report.recommendation import amount, doubt_about, recommendation, title_of
from sharkbench.report.table import (
    NOTHING,
    Point,
    Table,
    engine_label,
    figure,
    merged_remarks,
    number_text,
    remarks_of,
    speedup_text,
    where_of,
)
from sharkbench.text import counted

BRIEF_CHANGES, BRIEF_WIDTH = 5, 60
ANSWERS = {"within": "yes", "beyond": "no", "too few rows": "too few rows", None: NOTHING}
SPEEDS = {"p50 ms": "latency_ms.median", "p99 ms": "latency_ms.p99", "rows/s": "items_per_s"}


def evaluation_tables(evaluation: Evaluation, is_brief: bool = False) -> list[Table]:
    """Brief ones end in the recommendation, and show only a few of the changed rows."""
    loads = sorted({result.concurrency or 1 for result in evaluation.results})
    tables = [_table(evaluation, load) for load in loads]
    by_name = {name_of(result): result for result in evaluation.results}
    changed = [_changes(by_name[name], changes, is_brief) for name, changes in evaluation.changes.items()]
    said = [(title_of(each), remark) for each in evaluation.results for remark in _remarks(evaluation, each)]
    remarks = [*evaluation.notes, *merged_remarks(dict.fromkeys(said), len(by_name))]
    tables[-1] = replace(tables[-1], remarks=remarks, verdict=recommendation(evaluation))
    return [*changed, *tables] if is_brief else [*tables[::-1], *changed]


def _table(evaluation: Evaluation, load: int) -> Table:
    results = [each for each in evaluation.results if (each.concurrency or 1) == load]
    cells = [_cells(evaluation, result) for result in results]
    header = [name for name in max(cells, key=len) if any(row.get(name, NOTHING) != NOTHING for row in cells)]
    case, scored = results[0].case, next((each.quality for each in results if each.quality), None)
    facts = (
        f"{counted(scored.rows, 'row')} of {evaluation.data}" if scored else evaluation.data,
        counted(load, "client"),
        f"{counted(case.batch_size or 1, 'row')} a request",
        where_of(*results),
    )
    return Table(
        f"{case.model}: {', '.join(facts)}",
        header,
        [[row.get(name, NOTHING) for name in header] for row in cells],
        may_transpose=True,
        points=[_point(evaluation, each, each.quality) for each in results if each.quality and each.items_per_s],
        axis=evaluation.metric.name,
        limit=_limit(evaluation, scored),
    )


def _cells(evaluation: Evaluation, result: Result) -> dict[str, str]:
    cells = {"engine": engine_label(result), "precision": result.case.precision, "check": result.outcome}
    if not (own := result.quality):
        return cells
    speedup = (result.speedup or {}).get(evaluation.reference or "")
    # The count of changed rows says the same as their share.
    others = [
        each for each in result.other_metrics or () if each.metric != AGREEMENT.name or result.changed_rows is None
    ]
    return cells | {
        own.metric: _value(own),
        "change (95% interval)": "reference" if name_of(result) == evaluation.reference else _change(evaluation, own),
        f"within {amount(evaluation, evaluation.max_drop)}": _answer(evaluation, result),
        **{each.metric: _value(each) for each in others},
        "changed rows": NOTHING if result.changed_rows is None else f"{result.changed_rows:,}",
        "streams": str(result.streams) if result.streams and (result.concurrency or 1) > 1 else NOTHING,
        **{name: number_text(figure(result, path)) for name, path in SPEEDS.items()},
        "speed-up": speedup_text(speedup) if speedup else NOTHING,
        "size MB": number_text(result.size_mb),
    }


def _answer(evaluation: Evaluation, result: Result) -> str:
    judgement, loss = evaluation.judgement(result), evaluation.loss(result)
    return ANSWERS[judgement] + ", by check" * bool(judgement == "within" and loss and loss[2] > evaluation.max_drop)


def _value(quality: Quality) -> str:
    return f"{quality.value:.4f}" if quality.value < 10 else f"{quality.value:,.2f}"


def _change(evaluation: Evaluation, own: Quality) -> str:
    if own.reference is None:
        return NOTHING
    scale = 100 / (own.reference if evaluation.metric.is_relative else 1)

    def text(value: float) -> str:
        return f"{round(value * scale, 2) + 0.0:+.2f}"

    interval = "no interval" if own.low is None or own.high is None else f"{text(own.low)} to {text(own.high)}"
    return f"{text(own.value - own.reference)}{'%' * evaluation.metric.is_relative} ({interval})"


def _point(evaluation: Evaluation, result: Result, own: Quality) -> Point:
    ends = [own.value if end is None or own.reference is None else own.reference + end for end in (own.low, own.high)]
    kind, chosen = (evaluation.judgement(result) or "").replace("too few rows", "unclear"), evaluation.recommended
    is_chosen = bool(chosen and name_of(chosen) == name_of(result))
    return Point(title_of(result), result.items_per_s or 0, own.value, ends[0], ends[1], kind, is_chosen)


def _limit(evaluation: Evaluation, scored: Quality | None) -> float | None:
    """The worst value of the metric that is allowed."""
    if not scored or scored.reference is None:
        return None
    drop = evaluation.max_drop / 100 * (scored.reference if evaluation.metric.is_relative else 1)
    return scored.reference + (drop if evaluation.metric.lower_is_better else -drop)


def _remarks(evaluation: Evaluation, result: Result) -> list[str]:
    floats = len(result.details.get("calibration", {}).get("float_layers", ()))
    kept = [f"{counted(floats, 'layer')} that would lose most stay{'s' * (floats == 1)} in fp32."] * bool(floats)
    return [*remarks_of(result), *kept, *doubt_about(evaluation, result)]


def _changes(result: Result, changes: list[Change], is_brief: bool) -> Table:
    def cut(text: str | None) -> str:
        text = " ".join((text or "").split())
        return f"{text[: BRIEF_WIDTH - 3]}..." if is_brief and len(text) > BRIEF_WIDTH else text

    shown, count = changes[:BRIEF_CHANGES] if is_brief else changes, result.changed_rows
    columns = {
        "place": [each.place for each in shown],
        "input": ["" if each.input.endswith(f"/{each.place}") else cut(each.input) for each in shown],
        **{name: [cut(getattr(each, name)) for each in shown] for name in ("label", "reference", "answer")},
        "moved by": [f"{each.distance:.2g}" * (count is None) for each in shown],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    title = f"The rows that move most on {title_of(result)}"
    if count is not None:
        some = f", of which these are the first {len(shown)}" * (count > len(shown))
        title = f"{title_of(result)} changes the answer of {counted(count, 'row')}{some}"
    return Table(title, list(columns), list(map(list, zip(*columns.values(), strict=True))))
