"""What differs between two outcomes of one Case, and whether it is for the worse."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sharkbench.errors.symptom import are_alike
from sharkbench.files import size_text
from sharkbench.suite.causes import cause_of
from sharkbench.suite.night import BUILT, Finding, Outcome
from sharkbench.text import change_text

# Each state in the past and in the present tense.
PHRASES = {
    "ok": ("passed", "passes"),
    "unproven": ("passed an inconclusive check", "passes an inconclusive check"),
    "compiled": ("compiled without running", "compiles without running"),
    "skipped": ("was skipped", "is skipped"),
    "fallback": ("fell back to {recipe}", "falls back to {recipe}"),
    "failed": ("failed to {stage}", "fails to {stage}"),
    "wrong": ("gave wrong numbers", "gives wrong numbers"),
}
PROGRAM_CHANGED = " Its Program changed too, so the compiler may not be the cause."


@dataclass(frozen=True)
class Signal:
    """A figure whose change counts from `factor` times, and by more than `floor`. With no factor, it never does."""

    title: str
    text: Callable[[float], str]
    factor: float | None = None
    floor: float = 0

    def counts(self, low: Any, high: Any) -> Any:
        """Of two numbers, or of two arrays."""
        return self.factor is not None and (high >= low * self.factor) & (high - low > self.floor)


SIGNALS = {
    "dispatches": Signal("dispatches", "{:,.0f}".format, 1.1, 1),
    "module_bytes": Signal("module size", size_text, 1.1, 16_000),
    "scratch_bytes": Signal("scratch memory", size_text, 1.1, 64_000),
    "error": Signal("numerical error", "{:.1e}".format, 10, 1e-5),
    "compile_s": Signal("compile time", "{:.1f} s".format),
    "compiler_bytes": Signal("compiler memory", size_text),
}


def state_text(outcome: Outcome) -> str:
    failure = outcome.failure
    return f"{outcome.state} at {failure.stage}" if failure and outcome.state != "wrong" else outcome.state


def phrase(outcome: Outcome, is_past: bool = False) -> str:
    """Its state in words, such as "fails to compile", or "Passed on 3.9.0" in the past."""
    past, present = PHRASES[outcome.state]
    version, stage = (outcome.result.toolchain or {}).get("version"), outcome.failure and outcome.failure.stage
    text = f"{past.capitalize()} {f'on {version}' if version else 'before'}" if is_past else present
    return text.replace("{recipe}", str(outcome.result.recipe)).replace("{stage}", str(stage))


def changes_between(before: Outcome | None, after: Outcome) -> list[Finding]:
    """Lists every difference that is not noise. The numerical error counts once it has doubled or halved."""
    if before is None:
        return [Finding(kind="new case", text=f"Not run before; now {phrase(after)}.")]
    if status := status_change(before, after):
        return [status]
    findings = signal_findings(before, after)
    small = [
        f"{signal.title} {_from_to(signal, old, new)}"
        for signal, old, new in _compared(before, after)
        if not signal.counts(*sorted((old, new))) and (signal.factor != 10 or max(old, new) >= 2 * min(old, new))
    ]
    return findings + [Finding(kind="small change", text=f"{'; '.join(small)}.")] * bool(small)


def signal_findings(before: Outcome, after: Outcome) -> list[Finding]:
    return [
        Finding(
            kind=f"{signal.title} {'up' if new > old else 'down'}",
            text=f"From {_from_to(signal, old, new)}.{_caveat(before, after)}",
            is_worse=new > old,
        )
        for signal, old, new in _compared(before, after)
        if signal.counts(*sorted((old, new)))
    ]


def lost_coverage(before: Outcome, after: Outcome) -> Finding | None:
    """Reports a Case that is tested less than it was, which expected failures cannot tell."""
    text = _transition(before, after)
    if (before.state, after.state) == ("ok", "unproven") and before.check_version == after.check_version:
        text += ", which could not have failed. Give it inputs that its outputs depend on."
        return Finding(kind="no longer proven", text=text, is_worse=True)
    if after.state == "skipped" or (after.state == "compiled" and before.state in ("ok", "unproven")):
        return Finding(kind="no longer runs", text=f"{text}: {after.result.error}", is_worse=True)
    if before.state == "fallback" and after.result.is_failure:
        text = " ".join([f"{text}, also with the fallback.", *after.result.notes])
        return Finding(kind="no longer runs", text=text, is_worse=True)
    return None


def lost_baseline(outcome: Outcome) -> Finding | None:
    """Reports a baseline that cannot be raced, since a slowdown would go unseen."""
    if not ((race := outcome.race) and race.is_baseline_lost):
        return None
    text = (
        f"Its baseline in run {race.baseline} is lost. {race.note} Bring it back with sharkbench history import FILE "
        "--with-artifacts, or accept this run with: sharkbench history accept"
    )
    return Finding(kind="not raced", text=text, is_worse=True)


def race_finding(before: Outcome | None, after: Outcome) -> Finding | None:
    if not (race := after.race):
        return None
    if race.verdict == "failed":
        return Finding(kind="fails when timed", text=race.note, is_worse=True)
    if race.verdict == "not raced":
        return Finding(kind="not raced", text=race.note)
    if race.verdict not in ("slower", "faster", "unclear") or not (speedup := race.speedup):
        return None
    mean, least, most = (1 / (value or speedup.ratio) - 1 for value in (speedup.ratio, speedup.high, speedup.low))
    text = f"Its time changed by {mean:+.1%} ({least:+.1%} to {most:+.1%}) against run {race.baseline}."
    if race.verdict == "unclear":
        return Finding(kind="unclear speed", text=f"{text} The machine was too noisy to confirm that.")
    return Finding(kind=race.verdict, text=text + _caveat(before, after), is_worse=race.verdict == "slower")


def status_change(before: Outcome, after: Outcome) -> Finding | None:
    old, new = state_text(before), state_text(after)
    why = f": {after.failure.headline}" if after.failure else "."
    if old == new:
        causes = [cause_of(each.failure) for each in (before, after) if each.failure]
        if len(set(causes)) > 1:
            text = f"Still {phrase(after)}{why} Before: {causes[0]}"
            return Finding(kind="another cause", text=text, is_worse=not are_alike(*causes))
        return None
    if (old, new) == ("ok", "unproven") and before.check_version != after.check_version:
        return None  # The earlier check may have proven as little.
    text = _transition(before, after) + why
    if before.result.status in BUILT and (lost := lost_coverage(before, after)):
        return lost
    if after.state == "ok":
        return Finding(kind="now passes", text=text)
    if not after.failure or before.state == "skipped" or (after.state == "fallback" and before.failure):
        return Finding(kind=f"now {after.state}", text=text)
    kind = "another stage" if before.failure else "new fallback" if after.state == "fallback" else "new failure"
    return Finding(kind=kind, text=text, is_worse=True)


def _transition(before: Outcome, after: Outcome) -> str:
    return f"{phrase(before, is_past=True)}; now {phrase(after)}"


def _compared(before: Outcome, after: Outcome) -> list[tuple[Signal, float, float]]:
    if not before.basis or before.basis != after.basis:
        return []
    values = [(signal, getattr(before.signals, name), getattr(after.signals, name)) for name, signal in SIGNALS.items()]
    return [
        (signal, old, new) for signal, old, new in values if signal.factor and None not in (old, new) and old != new
    ]


def _from_to(signal: Signal, old: float, new: float) -> str:
    if signal.text(old) == signal.text(new):
        return f"{old:,.0f} to {new:,.0f} B"
    return f"{signal.text(old)} to {signal.text(new)}" + f" ({change_text(old, new)})" * bool(old)


def _caveat(before: Outcome | None, after: Outcome) -> str:
    return PROGRAM_CHANGED if before and before.program != after.program else ""
