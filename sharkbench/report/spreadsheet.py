"""Results as CSV: one row each."""

import csv
import io
from typing import Any

from sharkbench.core.case import IMAGE_FIELDS, SHAPE_FIELDS
from sharkbench.core.result import Result
from sharkbench.report.table import figure
from sharkbench.text import spreadsheet_text

_SAME_NAME = "case_id model engine target device recipe precision threads status stage error"
_FIGURES = "items_per_s peak_memory_mb compile_s load_s first_call_ms size_mb cpu_over_wall"
_GENERATION = "first_token_ms prefill_tokens_per_s tokens_per_s real_time_factor"
COLUMNS = {
    **{name: name for name in _SAME_NAME.split()},
    **{name: f"case.{name}" for name in ("task", *SHAPE_FIELDS)},
    "relative_error": "check.relative_error",
    "median_ms": "latency_ms.median",
    "p90_ms": "latency_ms.p90",
    **{name: name for name in _FIGURES.split()},
    **{name: f"generation.{name}" for name in _GENERATION.split()},
}
# These follow the speed-ups. A new column goes at the end, so that no other moves.
LAST_COLUMNS = {
    **{name: name for name in ("on_target", "software_device", "tf32", "device_memory_mb")},
    **{name: f"case.{name}" for name in ("capture", "dynamic")},
    "top_agreement": "check.top_agreement",
    **{name: f"case.{name}" for name in IMAGE_FIELDS},
    "reproducer": "reproducer",
    **{name: f"check.{name}" for name in ("bound", "conclusive")},
    "mode": "case.mode",
    **{name: f"training.{name}" for name in ("steps_per_s", "samples_per_s")},
}
# And these follow even a night's own.
APPENDED_COLUMNS = {
    "p99_ms": "latency_ms.p99",
    **{name: name for name in ("concurrency", "streams", "changed_rows")},
    "cosine": "check.cosine",
    **{f"quality_{name}": f"quality.{name}" for name in ("metric", "value", "reference", "low", "high", "rows")},
}


def to_csv(results: list[Result], more: list[dict[str, Any]] | None = None, last: tuple[str, ...] = ()) -> str:
    """`more` holds further columns for each Result. Those named in `last` follow all others."""
    rows = [_row(result, own) for result, own in zip(results, more or [{}] * len(results), strict=True)]
    text = io.StringIO()
    names = dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(
        text, sorted(names, key=lambda name: (name in APPENDED_COLUMNS, name in last, name in LAST_COLUMNS))
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _row(result: Result, more: dict[str, Any]) -> dict[str, Any]:
    row = {name: figure(result, path) for name, path in (COLUMNS | LAST_COLUMNS | APPENDED_COLUMNS).items()}
    row["notes"] = " ".join(result.notes)
    for other, speedup in (result.speedup or {}).items():
        name = f"speedup_vs_{other}"
        row |= {name: speedup.ratio, f"{name}_low": speedup.low, f"{name}_high": speedup.high}
    return {name: spreadsheet_text(value) if isinstance(value, str) else value for name, value in (row | more).items()}
