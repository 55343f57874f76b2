"""Results as one page, in the style of the nightly report."""

from sharkbench.core.result import Result
from sharkbench.machine.environment import environment
from sharkbench.report.html import render
from sharkbench.report.html.charts import RatioAxis
from sharkbench.report.table import baseline_of, by_case, caveat_of, speedup_text, tables


def to_page(results: list[Result]) -> str:
    sections = []
    for group, table in zip(by_case(results), tables(results), strict=True):
        baseline = baseline_of(group)
        bars = [(each.engine, each.speedup[baseline]) for each in group if each.speedup and baseline in each.speedup]
        axis = RatioAxis(speedup for _, speedup in bars)
        sections.append({"table": table, "case_id": group[0].case_id, "baseline": baseline, "bars": bars, "axis": axis})
    helpers = {"speedup_text": speedup_text, "caveat_of": caveat_of}
    return render("results.html", title=results[0].model, sections=sections, environment=environment(), **helpers)
