"""Views of the catalog, of a tank's records, and of what was built for it."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sharkbench.core.result import Result
from sharkbench.files import size_text
from sharkbench.report.table import NOTHING, Table, merged_remarks, reproducer_remark
from sharkbench.store.records import ARTIFACT, BASELINE_KINDS, PROGRAM, Row
from sharkbench.text import printable

if TYPE_CHECKING:
    from sharkbench.tank.listing import Listing
    from sharkbench.tank.transfers import Transferred

BUILD_HEADER = ["name", "task", "shape", "target", "precision", "recipe", "holds", "built", "sha256"]
SHOWN_DIGITS, MAX_NAMED = 12, 8


def builds_table(results: list[Result]) -> Table:
    rows = [
        [
            result.model,
            result.case.task or NOTHING,
            result.case.shape_label or NOTHING,
            result.engine,
            result.outcome + (f" at {result.stage}" if result.is_failure else ""),
            result.recipe or NOTHING,
            size_text(result.size_mb * 1e6) if result.size_mb else NOTHING,
            result.details.get("record", NOTHING)[:SHOWN_DIGITS],
        ]
        for result in results
    ]
    said = []
    for result in results:
        expected = result.details.get("expected_failure")
        error = f"As expected: {expected['cause']}" if expected else result.error
        texts = (error, *result.notes, *reproducer_remark(None if expected else result.reproducer))
        said += [(result.model + f" ({result.engine})" * (result.engine != "iree"), text) for text in texts if text]
    counts = Counter(result.outcome for result in results if result.engine == "iree")
    return Table(
        f"Built for {results[0].case.target}, in {results[0].case.precision}",
        ["model", "task", "shape", "engine", "status", "recipe", "size", "sha256"],
        rows,
        merged_remarks(said, MAX_NAMED),
        ", ".join(f"{count} {status}" for status, count in counts.most_common()) + ".",
    )


def listing_text(listing: "Listing") -> str:
    places: dict[str, set[str]] = defaultdict(set)
    for each in listing.builds:
        places[each.row.names[0]] |= {name for name in ("local", "remote") if getattr(each, name) is not None}
    models = []
    for name, entry in listing.models.items():
        facts = (entry.name, entry.task, entry.licence, ",".join(entry.tags)) if entry else (name, None, None, None)
        models.append([cell or NOTHING for cell in (*facts, ", ".join(sorted(places[name])))])
    builds = [
        [*_cells(each.row), *(NOTHING if size is None else size_text(size) for size in (each.local, each.remote))]
        for each in sorted(listing.builds, key=lambda each: each.remote is None and listing.is_of_remote)
    ]
    parts = [
        _columns(["model", "task", "licence", "tags", "built"], models),
        _columns(["suite", "description"], [[name, suite.description] for name, suite in listing.suites.items()]),
        _columns([*BUILD_HEADER, "local", "remote"], builds) or "No builds. Make one with: sharkbench tank build MODEL",
    ]
    return "\n\n".join(filter(None, [parts[-1], *parts[:-1]] if listing.is_of_remote else parts))


def listing_json(listing: "Listing") -> dict[str, Any]:
    facts = {"id", "task", "shapes", "tags", "licence"}
    return {
        "models": [
            {"name": entry.name, **entry.model_dump(include=facts, exclude_none=True)} if entry else {"name": name}
            for name, entry in listing.models.items()
        ],
        "suites": {name: suite.description for name, suite in listing.suites.items()},
        "records": [
            _json(each.row) | {"local_size": each.local, "remote_size": each.remote} for each in listing.builds
        ],
    }


def transfer_text(verb: str, moved: "Transferred") -> str:
    rows = [[*_cells(row)[:-1], row.digest] for row in moved.rows]
    written = [printable(f"The Artifact is in {folder}") for folder in moved.folders.values()]
    return "\n".join([_columns(BUILD_HEADER, rows), f"{verb} {moved.traffic}.", *written])


def transfer_json(moved: "Transferred") -> dict[str, Any]:
    folders = {digest: str(folder) for digest, folder in moved.folders.items()}
    records = [_json(row) | {"folder": folders.get(row.digest)} for row in moved.rows]
    return {"records": records, "transferred": asdict(moved.traffic)}


def _json(row: Row) -> dict[str, Any]:
    return row.model_dump(mode="json", exclude={"keys"}) | {"holds": list(row.keys)}


def _cells(row: Row) -> list[str]:
    case, fit = row.case, row.fit
    target = f"{fit.backend}:{fit.cpu or fit.architecture}" if fit else "any"
    has_baselines = not row.keys.keys().isdisjoint(BASELINE_KINDS)
    holds = next((kind for kind in (ARTIFACT, PROGRAM) if kind in row.keys), NOTHING) + ",baselines" * has_baselines
    shape = ", ".join(
        filter(None, (case.training_label, case.shape_label, "random weights" * (case.weights == "random")))
    )
    facts = [case.task or NOTHING, shape or NOTHING, target, case.precision, row.recipe, holds]
    return [row.names[0], *facts, row.time[:16].replace("T", " "), row.digest[:SHOWN_DIGITS]]


def _columns(header: list[str], rows: list[list[str]]) -> str:
    """Aligns columns of plain text. Rich takes seconds to lay out thousands of rows."""
    lines = [
        [cell if cell.isprintable() else " ".join(printable(cell).split()) for cell in row] for row in (header, *rows)
    ]
    widths = [min(max(map(len, column)), 80) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines) if rows else ""
