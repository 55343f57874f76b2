"""Words for messages and reports. A model's name or a compiler's message stays plain text wherever it is shown."""

import re
from typing import Literal

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_of(names: list[str], most: int, separator: str = ", ") -> str:
    return separator.join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def change_text(old: float, new: float) -> str:
    """In percent, or from twice as much as a factor. Nothing can be said of a change from 0."""
    if old == new:
        return "same"
    if not old:
        return ""
    return f"{new / old:,.{int(new < 10 * old)}f}x" if new >= 2 * old else f"{new / old - 1:+.1%}"


def printable(text: str) -> str:
    """Spells out the characters that would steer a terminal, or that cannot be encoded."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def encodable(text: str) -> str:
    """Spells out the bytes of a name or a message that were not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~!#$@])", r"\\\1", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", " ")


def markdown_table(header: list[str], rows: list[list[str]], align: Literal["left", "right"] = "left") -> str:
    """A pipe table of cells that are Markdown already. `align` is for all columns but the first."""
    from tabulate import tabulate  # A minimal installation lacks it.

    return tabulate(rows, header, "pipe", disable_numparse=True, colglobalalign=align, colalign=["left"])


def markdown_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from reading a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
