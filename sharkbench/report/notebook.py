"""Results as Python shows them: a table, in a terminal or in a notebook."""

import io
from html import escape

from sharkbench.core.result import Result
from sharkbench.report.table import Table


class Results(list[Result]):
    def __init__(self, results: list[Result], tables: list[Table], recommended: Result | None = None) -> None:
        super().__init__(results)
        self._tables, self.recommended = tables, recommended

    def __repr__(self) -> str:
        from rich.console import Console

        from sharkbench.report.terminal import print_tables

        print_tables(self._tables, Console(file=(text := io.StringIO()), force_jupyter=False))
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        parts = []
        for table in self._tables:
            rows = line(table.header, "th") + "".join(line(row, "td") for row in table.rows)
            parts += [f"<p><b>{escape(table.title)}</b></p><table>{rows}</table>"]
            parts += [f"<p>{escape(text)}</p>" for text in (*table.remarks, table.verdict) if text]
        # Or a notebook would read what stands between two of them as LaTeX.
        return "".join(parts).replace("$", "<span>$</span>")
