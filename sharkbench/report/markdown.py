"""Results as Markdown."""

from sharkbench.core.result import Result
from sharkbench.report.table import Table, tables
from sharkbench.text import markdown_block, markdown_table, markdown_text


def to_markdown(results: list[Result], shown: list[Table] | None = None) -> str:
    blocks = []
    for table in shown or tables(results):
        header, *rows = ([markdown_text(cell) for cell in line] for line in (table.header, *table.rows))
        blocks += [f"### {markdown_text(table.title)}", markdown_table(header, rows, align="right")]
        blocks += map(markdown_text, filter(None, (*table.remarks, table.verdict)))
        if table.command:
            blocks += [markdown_text(table.command[0]), markdown_block(table.command[1])]
    return "\n\n".join(blocks) + "\n"
