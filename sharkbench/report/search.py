"""What `tune` tried, and what it kept."""

from sharkbench.report.table import NOTHING, Table, speedup_text, title_of
from sharkbench.tuning.search import Search


def search_table(search: Search) -> Table:
    rows = [
        [each.change, f"{each.ratio:.3f}x" if each.ratio else NOTHING, each.outcome.partition(":")[0]]
        for each in search.attempts
    ]
    remarks = [f"{each.change}: {each.outcome}" for each in search.attempts if ":" in each.outcome]
    if search.untried:
        remarks.append(f"The budget ended with {search.untried} changes untried. Raise --budget to try them.")
    header = ["change", "against the best so far", "outcome"]
    return Table(title_of(search.default), header, rows, remarks, _conclusion(search))


def _conclusion(search: Search) -> str:
    earlier = f" What an earlier search found stays in {search.file}." if search.file else ""
    if search.speedup is None:
        return f"Nothing that was tried beat the defaults, so nothing was stored.{earlier}"
    gain = speedup_text(search.speedup, 3)
    if not search.is_stored:
        return f"On new samples, {search.best} gave {gain}. That is no clear gain, so nothing was stored.{earlier}"
    return f"{search.best} gives {gain} over the defaults. Later compiles on this CPU use it, from {search.file}."
