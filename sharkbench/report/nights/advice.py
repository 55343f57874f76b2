"""What to run next."""

from sharkbench.report.nights.items import Item
from sharkbench.suite.commands import night_command
from sharkbench.suite.expectations import needs_own_file
from sharkbench.suite.review import EXPECTATION_KINDS, LASTING_KINDS, Review

PURPOSES = {
    "locate": "Find the first wrong layer",
    "bisect": "Find the release that changed it",
    "reduce": "Shrink it for a bug report",
    "again": "Run it again",
}


def first_step(review: Review, item: Item) -> tuple[str, str]:
    """The first step in a regression's triage, with its purpose."""
    commands = review.triage_commands(item.outcome) | {"again": item.outcome.planned.command}
    name, command = next(iter(commands.items()))
    return PURPOSES[name], command


def next_steps(review: Review, items: list[Item]) -> list[tuple[str, str]]:
    """Commands, each after its purpose."""
    night, steps = review.night, []
    if worst := next((item for item in items if item.is_regression), None):
        purpose, command = first_step(review, worst)
        steps.append((f"{worst.outcome.planned.label}: {purpose.lower()}", command))
    if review.is_comparison:
        return steps
    kinds = {item.kind for item in items if item.state == "open"}
    if kinds.intersection(EXPECTATION_KINDS):
        file = {"expectations": "expectations.toml"} if needs_own_file(night.request) else {}
        purpose = "Expect these statuses from now on" + ", in a file to give each night" * bool(file)
        steps.append((purpose, night_command(night, **file, update_expectations=True)))
    # Not for a gain beside a failure: the failing Case would lose its baseline.
    is_figure_worse = any(item.is_regression and item.kind not in LASTING_KINDS for item in items)
    if review.is_recorded and not night.accepted and (is_figure_worse or not worst):
        purpose = "Accept these figures as the baseline" if worst else "Make this run the baseline"
        steps.append((purpose, f"sharkbench history accept {night.id}"))
    return steps or [("Try the newest pre-release", night_command(night, iree="latest-pre"))]
