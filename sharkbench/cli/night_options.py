"""The options that nightly, compare and report share."""

from typing import TYPE_CHECKING, Annotated, Any

from sharkbench.cli.options import BUILDING, COMMON, TIMING, option
from sharkbench.core.case import only_given

if TYPE_CHECKING:
    from sharkbench.suite.night import Request

NOT_FOR_NIGHTS = ("target", "ignore_tune", "engine_options", "tf32", "json", "csv", "markdown", "html", "verbose")
SUITE = {"suite": Annotated[str | None, option("A suite of the catalog.", "NAME")]}
MACHINE = {"machine": Annotated[str | None, option("A name that makes several machines count as one.", "NAME")]}
RUNNING = {
    **SUITE,
    "targets": Annotated[list[str] | None, option("May be repeated. [default: cpu]", "TARGET[,TARGET...]", "--target")],
    "status_only": Annotated[bool, option("Builds and checks, and races nothing.", None, "--status-only")],
    "min_change": Annotated[float | None, option("The smallest change in speed to report. [default: 5]", "PERCENT")],
    "jobs": Annotated[int | None, option("Cases to build in parallel, here or on each worker.", "N")],
    "cluster": Annotated[str | None, option("A Dask scheduler. It needs $SHARKBENCH_TANK.", "ADDRESS")],
    **MACHINE,
    **{name: kind for name, kind in (BUILDING | TIMING | COMMON).items() if name not in NOT_FOR_NIGHTS},
    "recipe": Annotated[str | None, option("IREE alone, or with our kernels. [default: stock]", "stock|tuned")],
    "engines": Annotated[list[str] | None, option("Only iree is allowed.", "NAME")],
}
FILES = {
    "output": Annotated[str | None, option("Writes the HTML report there.", "DIR", "--output", "-o")],
    "with_private": Annotated[
        bool, option("Puts the reproducers of private models there too, with their weights.", None, "--with-private")
    ],
    "json": COMMON["json"],
    "csv": COMMON["csv"],
    "markdown": Annotated[str | None, option("Also writes a summary for CI, as Markdown.", "FILE")],
    "junit": Annotated[str | None, option("Also writes the Cases as JUnit XML.", "FILE")],
    "verbose": COMMON["verbose"],
}


def request_of(models: list[str] | None, given: dict[str, Any]) -> "Request":
    from sharkbench.suite.night import Request

    named = only_given(given)
    own = {name: named.pop(name) for name in Request.model_fields if name in named}
    return Request(models=models or [], options=named, **own)
