"""The commands that follow from a run. Each is whole, and stays true of that run after later ones."""

import shlex

from sharkbench.suite.history.database import History
from sharkbench.suite.night import Night, Outcome

PASSING = ("ok", "unproven", "compiled")


def triage_steps(outcome: Outcome) -> list[str]:
    """The names of the commands that can tell more of its failure or slowdown."""
    if not (failure := outcome.failure):
        return ["bisect"] if outcome.race and outcome.race.verdict == "slower" else []
    return [] if failure.stage in ("load", "capture") else [*["locate"] * failure.is_wrong, "bisect", "reduce"]


def triage_commands(night: Night, outcome: Outcome, good: Night | None, is_recorded: bool = True) -> dict[str, str]:
    """By name. `bisect` needs a `good` run on another toolchain. What no history has goes by its reproducer."""
    case, options = outcome.planned.case, {"reduce": ["-o", f"reduced-{outcome.case_id}"], "locate": []}
    if is_recorded:
        subject = [outcome.case_id, "--run", night.id]
    elif outcome.result.reproducer:
        subject = [outcome.result.reproducer]
        options = {name: ["--iree", night.iree, *own] for name, own in options.items()}
    else:
        return {}
    if good and good.iree != night.iree:
        options["bisect"] = ["--good", good.iree, "--bad", night.iree]
    # The run itself ran that code here. For someone else's, the reader must decide.
    trust = ["--trust-remote-code"] * (night.is_own and (case.trust_remote_code or ".py:" in case.model))
    return {
        name: shlex.join(["sharkbench", name, *subject, *options[name], *trust])
        for name in triage_steps(outcome)
        if name in options
    }


def good_run(history: History, night: Night, outcome: Outcome, nights: dict[str, Night]) -> Night | None:
    """Where bisecting starts: a slowdown's baseline, or the last earlier run that passed, or else the first later one.

    `nights` are those to choose from, by their ids.
    """
    if not outcome.failure:
        return nights.get(outcome.race.baseline) if outcome.race else None
    # What was only compiled says nothing of a failure when it runs.
    passing = PASSING[:2] if outcome.failure.stage in ("run", "check") else PASSING
    states = history.states(outcome.case_id)
    passed = [nights[run] for run, state in states.items() if state in passing and run in nights]
    earlier = [each for each in passed if each.started < night.started]
    return earlier[-1] if earlier else next(iter(passed), None)
