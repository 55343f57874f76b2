"""Results as tables on the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from sharkbench.core.result import Result
from sharkbench.report.table import TEXT_COLUMNS, Table, tables
from sharkbench.text import printable

STATUS_STYLES = {
    "ok": "green",
    "wrong": "bold red",
    "failed": "bold red",
    "compiled": "yellow",
    "skipped": "yellow",
    "fallback": "yellow",
    "good": "green",
    "bad": "bold red",
    "begins": "bold red",
}
UNLIMITED_WIDTH = 1000


def print_results(results: list[Result], console: Console | None = None) -> None:
    print_tables(tables(results), console)


def print_tables(shown: list[Table], console: Console | None = None) -> None:
    console = console or Console()
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    for number, table in enumerate(shown):
        say("\n" * bool(number) + table.title, "bold")
        if table.rows:
            with console.capture() as drawn:
                console.print(_fitted(table, console))
            print(*(line.rstrip() for line in drawn.get().splitlines()), sep="\n", file=console.file)
        for remark in table.remarks:
            say(remark)
        if table.verdict:
            say(table.verdict, "bold")
        if table.command:
            say("{}\n  {}".format(*table.command))


def _fitted(table: Table, console: Console) -> RichTable:
    """One row an engine; or one column an engine, where the terminal is too narrow for that."""
    lines = [table.header, *table.rows]
    columns = [list(column) for column in zip(*lines, strict=True)]
    if table.may_transpose and sum(max(map(len, column)) + 2 for column in columns) > console.width:
        lines = columns
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    for position, name in enumerate(lines[0]):
        is_text = not position or name in TEXT_COLUMNS
        drawn.add_column(
            Text(printable(name)),
            justify="left" if is_text else "right",
            no_wrap=not (is_text or table.may_transpose),
            overflow="fold",
        )
    for line in lines[1:]:
        drawn.add_row(*(Text(printable(cell), STATUS_STYLES.get(cell.partition(" ")[0], "")) for cell in line))
    return drawn
