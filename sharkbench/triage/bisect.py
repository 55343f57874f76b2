"""Finds the first bad toolchain between a good and a bad one."""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from sharkbench.errors import MachineError, RequestError
from sharkbench.errors.symptom import is_elsewhere, ran_out_of
from sharkbench.machine.packages import installed_version
from sharkbench.measure.change import Rule
from sharkbench.pipeline.failures import of_passing
from sharkbench.pipeline.run import Run
from sharkbench.reproducers.document import Reproducer
from sharkbench.suite.night import Race
from sharkbench.suite.racing import NEW, OLD, race_artifacts
from sharkbench.suite.slowdown import slowdown_reproducer
from sharkbench.toolchains import wheels
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, Toolchain, installed_toolchain
from sharkbench.toolchains.folders import keep_installed_runtime
from sharkbench.toolchains.lookup import open_toolchain, pinned
from sharkbench.toolchains.runtime import KeptRuntime
from sharkbench.triage.probe import Seen, probe
from sharkbench.triage.subject import Subject, require_failure

Judgement = Literal["good", "bad", "skipped"]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tried:
    toolchain: str
    judgement: Judgement
    reason: str


@dataclass(frozen=True)
class Bisection:
    """`undecided` lie between the last good and the first bad one. Any of them may be the true first."""

    kind: str
    last_good: str
    first_bad: str
    undecided: list[str]
    tried: list[Tried] = field(default_factory=list)
    reproducer: str | None = None

    def __str__(self) -> str:
        if not self.undecided:
            return f"The first bad one is {self.first_bad}, and the last good one is {self.last_good}."
        return (
            f"The answer is a range: {self.last_good} is good and {self.first_bad} is bad, and "
            f"{', '.join(self.undecided)} between them could not be judged."
        )


def toolchains_between(good: str, bad: str, between: list[str], offline: bool) -> list[str]:
    """In order, with both ends. Unless they are named, they are the releases of the package index."""
    installed = str(installed_version(COMPILER_PACKAGE))
    first, *middle, last = (pinned(name, offline) or installed for name in (good, *between, bad))
    if first == last:
        raise RequestError(f"--good and --bad are both {first}. Give two toolchains.")
    middle = list(dict.fromkeys(middle))
    # A shell's pattern takes in the ends, and what lies beyond them.
    start, end = middle.index(first) if first in middle else -1, middle.index(last) if last in middle else len(middle)
    middle = middle[start + 1 : end] if start < end else middle[end + 1 : start][::-1]
    if not between and not (Path(first).is_absolute() or Path(last).is_absolute()):
        middle = wheels.releases_between(first, last, offline)
    return [first, *middle, last]


def search(names: list[str], judge: Callable[[str], Tried]) -> tuple[int, int]:
    """The places of the last good and the first bad one, given that the ends are good and bad."""
    good, bad, skipped = 0, len(names) - 1, set[int]()
    while untried := set(range(good + 1, bad)) - skipped:
        middle = min(untried, key=lambda index: (abs(2 * index - good - bad), index))
        judgement = judge(names[middle]).judgement
        good, bad = middle if judgement == "good" else good, middle if judgement == "bad" else bad
        skipped.add(middle)
    return good, bad


def bisect(run: Run, subject: Subject, names: list[str], min_change: float) -> Bisection:
    """The `subject` is of the last toolchain. One that passes there is taken to have become slower."""
    if subject.folder and not subject.reproducer:
        subject = replace(
            subject, folder=(folder := of_passing(run, subject.folder)), reproducer=Reproducer.open(folder)
        )
    folder, reproducer = require_failure(subject, ("compile", "run", "wrong", "slowdown"), "bisect")
    judge = (_Racing if reproducer.kind == "slowdown" else _Judge)(run, folder, reproducer, min_change)
    is_seen = bool(subject.results) and reproducer.kind != "slowdown"
    judge.check_ends(names[0], names[-1], is_seen)
    good, bad = search(names, judge.judge)
    tried = sorted(judge.tried, key=lambda each: names.index(each.toolchain))
    return Bisection(reproducer.kind, names[good], names[bad], names[good + 1 : bad], tried, judge.leave(names[bad]))


class _Judge:
    """Of a failure, or of wrong numbers."""

    def __init__(self, run: Run, folder: Path, reproducer: Reproducer, min_change: float) -> None:
        self.run, self.folder, self.reproducer, self.min_change = run, folder, reproducer, min_change
        self.tried: list[Tried] = []
        self.built: dict[str, tuple[Path, Toolchain]] = {}

    def check_ends(self, good: str, bad: str, is_seen: bool) -> None:
        if is_seen:
            seen = Seen(self.reproducer.stage, self.reproducer.error, is_wrong=self.reproducer.kind == "wrong")
            self.note(bad, "bad", str(seen))
        elif (found := self.judge(bad)).judgement != "bad":
            raise RequestError(f"--bad {bad} does not show this failure: it {found.reason}\nGive one that does.")
        if (found := self.judge(good)).judgement != "good":
            raise RequestError(f"--good {good} is not good: it {found.reason}\nGive one that passes.")

    def judge(self, name: str) -> Tried:
        try:
            seen = self.try_on(name)
        except MachineError:
            raise
        except RequestError as error:
            return self.note(name, "skipped", f"cannot be tried: {str(error).splitlines()[0][:300]}")
        if (verdict := seen.beside(self.reproducer)) == "passes":
            return self.judge_passing(name)
        if verdict == "same" and not is_elsewhere(self.reproducer.error, seen.log):
            return self.note(name, "bad", str(seen))
        cannot_read = seen.stage == "compile" and not ran_out_of(seen.error) and not self.reads(name)
        return self.note(
            name,
            "skipped",
            f"{'cannot read the input or the flags' if cannot_read else 'has another failure'}; it {seen}",
        )

    def judge_passing(self, name: str) -> Tried:
        shutil.rmtree(self.built[name][0])
        return self.note(name, "good", "passes" if self.reproducer.has_artifact else "compiles")

    def try_on(self, name: str) -> Seen:
        log.info("trying %s", name)
        toolchain = open_toolchain(self.run.cache, name, self.run.settings.offline) or installed_toolchain()
        self.built[name] = Path(tempfile.mkdtemp(dir=self.run.cache.scratch)), toolchain
        return probe(self.run, self.folder, self.reproducer, toolchain, self.built[name][0])

    def reads(self, name: str) -> bool:
        folder, toolchain = self.built[name]
        parsing = replace(self.reproducer, kind="compile", flags=[*self.reproducer.flags, "--compile-to=input"])
        return probe(self.run, self.folder, parsing, toolchain, folder).stage is None

    def note(self, name: str, judgement: Judgement, reason: str) -> Tried:
        log.info("%s is %s: it %s", name, judgement, reason)
        self.tried.append(Tried(name, judgement, reason))
        return self.tried[-1]

    def leave(self, first_bad: str) -> str | None:
        """A reproducer, where the search has made a new one."""
        return None


class _Racing(_Judge):
    """Each races the good one, and is bad if it has half of the bad one's loss. So a small step is passed by."""

    def check_ends(self, good: str, bad: str, is_seen: bool) -> None:
        for option, name in (("--good", good), ("--bad", bad)):
            if (seen := self.try_on(name)).stage:
                swapped = " To find where a failure ends, swap --good and --bad." * (name == good)
                raise RequestError(f"{option} {name} cannot be raced: it {seen}\nGive one that passes.{swapped}")
        self.good, self.races = good, dict[str, Race]()
        self.note(good, "good", "is the baseline")
        if (found := self.judge_passing(bad)).judgement != "bad":
            raise RequestError(f"--bad {bad} is not bad: it passes, and {found.reason}. There is nothing to bisect.")
        self.min_change = max(self.min_change, math.sqrt(self.slowdown(bad)) - 1)

    def judge_passing(self, name: str) -> Tried:
        rule = Rule(self.min_change, 1, self.run.settings.processes)
        race = self.races[name] = race_artifacts(self.run, {NEW: self.side(name), OLD: self.side(self.good)}, "", rule)
        if not race.speedup:
            return self.note(name, "skipped", f"cannot be raced: {race.note}")
        judgements: dict[str, Judgement] = {"slower": "bad", "unclear": "skipped" if race.speedup.ratio < 1 else "good"}
        reason = f"takes {self.slowdown(name):.2f} times as long as {self.good}" + ", unproven" * (
            race.verdict == "unclear"
        )
        return self.note(name, judgements.get(race.verdict, "good"), reason)

    def slowdown(self, name: str) -> float:
        speedup = self.races[name].speedup
        assert speedup
        return 1 / speedup.ratio

    def side(self, name: str) -> tuple[Path, KeptRuntime]:
        folder, toolchain = self.built[name]
        return folder, toolchain.runtime or keep_installed_runtime(self.run.cache)

    def leave(self, first_bad: str) -> str | None:
        latency = self.races[first_bad].latency_ms
        assert latency
        sides = self.side(first_bad), self.side(self.good)
        return str(slowdown_reproducer(self.run, *sides, self.slowdown(first_bad), latency.median))
