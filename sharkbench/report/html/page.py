"""Results as one page, in the style of the nightly report."""

from sharkbench.core.result import Result
from sharkbench.machine.environment import environment
from sharkbench.report.html import render
from sharkbench.report.html.charts import RatioAxis
from sharkbench.report.html.scatter import Scatter
from sharkbench.report.table import TEXT_COLUMNS, Table, baseline_of, caveat_of, speedup_text, tables


def to_page(results: list[Result], shown: list[Table] | None = None) -> str:
    sections = []
    for table in shown or tables(results):
        baseline = baseline_of(group := table.results)
        bars = [(each.engine, each.speedup[baseline]) for each in group if each.speedup and baseline in each.speedup]
        axis = RatioAxis(speedup for _, speedup in bars)
        sections.append(
            {"table": table, "plot": table.points and Scatter(table), "baseline": baseline, "bars": bars, "axis": axis}
        )
    helpers = {"speedup_text": speedup_text, "caveat_of": caveat_of, "text_columns": TEXT_COLUMNS}
    return render("results.html", title=results[0].model, sections=sections, environment=environment(), **helpers)
