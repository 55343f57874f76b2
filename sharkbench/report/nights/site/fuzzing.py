"""The site's page of what the fuzzer found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharkbench.fuzzing.findings import FindingsFolder, FuzzFinding
from sharkbench.fuzzing.runs import FuzzRun, latest_runs
from sharkbench.report.fuzzing import status_of
from sharkbench.report.nights.site.context import Site
from sharkbench.request.commands import as_flags, command_line

# Of a run's new findings, so many are on the first page.
MAX_ON_FIRST_PAGE = 5


@dataclass(frozen=True)
class Row:
    finding: FuzzFinding
    folder: Path
    is_new: bool

    @property
    def status(self) -> str:
        return status_of(self.finding)


def fuzzing_page(site: Site) -> dict[str, Any] | None:
    """A comparison has a history of its own, and so no such page."""
    runs = [] if any(review.is_comparison for review in site.reviews) else latest_runs(site.history)
    described = sorted(map(_described, runs), key=lambda each: not each["new"])
    return {"fuzz_runs": described, "most": MAX_ON_FIRST_PAGE} if runs else None


def _described(run: FuzzRun) -> dict[str, Any]:
    """New ones come first, and of those wrong numbers. An op that IREE only lacks comes last."""
    kept = FindingsFolder(Path(run.folder))
    own = (each for each in kept.findings.values() if each.options == run.options)
    rows = [Row(each, kept.folders[each.id], each.id in run.new) for each in own]
    rows.sort(key=lambda row: (not row.is_new, row.finding.status != "wrong", row.finding.stage == "lower"))
    return {
        "run": run,
        "flags": as_flags(run.options),
        "rows": rows,
        "new": [row for row in rows if row.is_new],
        "command": command_line(["fuzz", "-o", run.folder], run.options),
    }
