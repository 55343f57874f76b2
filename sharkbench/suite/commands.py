"""The commands that follow from a run. Each is whole, and stays true of that run after later ones."""

import re
import shlex
from pathlib import Path
from typing import Any

from sharkbench.core.case import OPTIONS, Case, entering
from sharkbench.request.commands import as_flags, command_line
from sharkbench.sources.mlir.finding import is_mlir_file
from sharkbench.suite.night import Night, Outcome
from sharkbench.suite.plan import DEFAULT_RECIPE
from sharkbench.suite.privacy import redacted_night

PASSING = ("ok", "unproven", "compiled")


def shared_options(cases: list[Case]) -> dict[str, Any]:
    """How all of these Cases are built, where that is not a night's default. A suite's file may have said so."""
    plain = Case("", recipe=DEFAULT_RECIPE)
    values = {name: {getattr(case, name) for case in cases} for name in ("mode", *entering("lower", "compile"))}
    return {name: own.pop() for name, own in values.items() if len(own) == 1 and getattr(plain, name) not in own}


def flags_of(night: Night, shared: dict[str, Any]) -> str:
    """What tells a run from others of its suite and toolchain, as on a command line. `shared` is of its Cases."""
    request = redacted_night(night).request
    given = {name: value for name, value in request.options.items() if name in (*OPTIONS, "threads", "device")}
    targets = {"target": ",".join(request.targets)} if request.targets not in ([], ["cpu"]) else {}
    flags = as_flags(shared | given | targets)
    return re.sub(r"(sha256:[0-9a-f]{8})[0-9a-f]{56}", r"\1…", flags)


def night_command(night: Night, **changes: Any) -> str:
    """Runs all of a night again, on its toolchain."""
    request = redacted_night(night).request
    options = {"suite": request.suite, "target": request.targets, "iree": night.iree, **request.options}
    options |= request.model_dump(
        include={"expectations", "machine", "shard", "status_only", "min_change"}, exclude_defaults=True
    )
    return command_line(["nightly", *request.models], options | {"case": request.cases, "rebuild": None} | changes)


def triage_steps(outcome: Outcome) -> list[str]:
    """The names of the commands that can tell more of its failure or slowdown."""
    if not (failure := outcome.failure):
        return ["bisect"] if outcome.race and outcome.race.verdict == "slower" else []
    can_locate = failure.is_wrong and not is_mlir_file(Path(outcome.planned.case.model))
    return [] if failure.stage in ("load", "capture") else [*["locate"] * can_locate, "bisect", "reduce"]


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


def good_run(night: Night, outcome: Outcome, states: dict[str, str], nights: dict[str, Night]) -> Night | None:
    """Where bisecting starts: a slowdown's baseline, or the last earlier run that passed, or else the first later one.

    `states` are the Case's, and `nights` those to choose from, both by a run's id.
    """
    if not outcome.failure:
        return nights.get(outcome.race.baseline) if outcome.race else None
    # What was only compiled says nothing of a failure when it runs.
    passing = PASSING[:2] if outcome.failure.stage in ("run", "check") else PASSING
    passed = [nights[run] for run, state in states.items() if state in passing and run in nights]
    earlier = [each for each in passed if each.started < night.started]
    return earlier[-1] if earlier else next(iter(passed), None)
