"""The table of what is valid, for `doctor` and for docs/support.md."""

from sharkbench.core.precision import PRECISIONS
from sharkbench.core.support import CAPTURES, ENGINE_OPTIONS, ENGINES, LIMITS, TARGETS

AXES = {"--target": TARGETS, "--precision": PRECISIONS, "--capture": CAPTURES, "--engines": ENGINES}


def support_tables() -> list[list[list[str]]]:
    """Each begins with its header."""
    options = [
        [f"{engine}.{key}", ", ".join(each.values), each.default or each.values[0], each.meaning]
        for engine, known in ENGINE_OPTIONS.items()
        for key, each in known.items()
    ]
    return [
        [["option", "values"], *([name, ", ".join(values)] for name, values in AXES.items())],
        [["not valid", "why"], *([str(limit), limit.reason] for limit in LIMITS)],
        [["--engine-option", "values", "default", "meaning"], *options],
    ]


def support_markdown() -> str:
    def written(header: list[str], *rows: list[str]) -> str:
        return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))

    return "\n\n".join(written(*table) for table in support_tables())
