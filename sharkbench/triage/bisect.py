"""Finds the first bad toolchain between a good and a bad one."""

import logging
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from sharkbench.errors import MEMORY, TIME, MachineError, RequestError
from sharkbench.errors.symptom import is_elsewhere
from sharkbench.files import hash_file, inside
from sharkbench.machine.packages import installed_version
from sharkbench.measure.change import Rule
from sharkbench.pipeline.failures import of_passing
from sharkbench.pipeline.run import Run
from sharkbench.reproducers.amending import add_bisected
from sharkbench.reproducers.document import DOCUMENT_FILE, Reproducer, make_scripts_runnable
from sharkbench.store.cache import REPRODUCER
from sharkbench.suite.night import Race
from sharkbench.suite.racing import Side, race_artifacts
from sharkbench.suite.slowdown import slowdown_reproducer
from sharkbench.toolchains import wheels
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, Toolchain, installed_toolchain
from sharkbench.toolchains.folders import keep_installed_runtime
from sharkbench.toolchains.lookup import VERSION, open_toolchain, pinned
from sharkbench.triage.inputs import TriageInput, require_failure
from sharkbench.triage.probe import ProbeResult, probe

Judgement = Literal["good", "bad", "skipped"]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BisectStep:
    toolchain: str
    judgement: Judgement
    reason: str


@dataclass(frozen=True)
class Bisection:
    """`undecided` lie between the last good and the first bad one. Any of them may be the true first.

    Where the good one is the later, the failure was `fixed_in` it, and `first_bad` is the last to show it.
    """

    kind: str
    last_good: str
    first_bad: str
    undecided: list[str]
    tried: list[BisectStep]
    reproducer: str | None
    fixed_in: str | None = None

    def __str__(self) -> str:
        if self.fixed_in:
            sooner = f", or already in one that could not be judged: {', '.join(self.undecided)}" * bool(self.undecided)
            return f"It is fixed in {self.fixed_in}{sooner}. The last bad one is {self.first_bad}."
        if not self.undecided:
            return f"The first bad one is {self.first_bad}, and the last good one is {self.last_good}."
        return (
            f"The answer is a range: {self.last_good} is good and {self.first_bad} is bad, and "
            f"{', '.join(self.undecided)} between them could not be judged."
        )


def toolchains_between(good: str, bad: str, between: list[str], offline: bool) -> list[str]:
    """Lists the toolchains in order, with both ends. Unless `between` names them, they are the index's releases."""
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


def search(names: list[str], judge: Callable[[str], BisectStep]) -> tuple[int, int]:
    """A binary search that steps over skips. It gives the indices of the last good and the first bad one."""
    good, bad, skipped = 0, len(names) - 1, set[int]()
    while untried := set(range(good + 1, bad)) - skipped:
        middle = min(untried, key=lambda index: (abs(2 * index - good - bad), index))
        judgement = judge(names[middle]).judgement
        good, bad = middle if judgement == "good" else good, middle if judgement == "bad" else bad
        skipped.add(middle)
    return good, bad


def is_listed_after(good: str, bad: str, between: list[str], offline: bool) -> bool:
    """Builds of one release have no order but that of the user's list."""
    first, *listed, last = (pinned(name, offline) for name in (good, *between, bad))
    return first in listed and last in listed and listed.index(first) > listed.index(last)


def bisect(run: Run, given: TriageInput, names: list[str], min_change: float, seeks_fix: bool = False) -> Bisection:
    """`given` is as the last toolchain built it. If it passes there, the search is for a slowdown.

    It seeks a fix if the first toolchain has the later version, too. The answer's `reproducer` says what was found.
    """
    if given.folder and not given.reproducer:
        folder = of_passing(run, given.folder)
        given = replace(given, folder=folder, reproducer=Reproducer.open(folder))
    folder, reproducer = require_failure(given, ("compile", "run", "wrong", "slowdown"), "bisect")
    test = (_SlowdownTest if reproducer.kind == "slowdown" else FailureTest)(run, folder, reproducer, min_change)
    test.check_ends(names[0], names[-1], has_failed=bool(given.results))
    good, bad = search(names, test.judge)
    tried = sorted(test.tried, key=lambda each: names.index(each.toolchain))
    seeks_fix = seeks_fix or release_of(run, names[0]) > release_of(run, names[-1])
    fixed_in = names[good] if seeks_fix else None
    found = Bisection(reproducer.kind, names[good], names[bad], names[good + 1 : bad], tried, None, fixed_in)
    if isinstance(test, _SlowdownTest):
        folder = test.reproducer_for(names[bad])
    return replace(found, reproducer=str(with_bisection(run, folder, found)))


def with_bisection(run: Run, folder: Path, found: Bisection) -> Path:
    """The reproducer with the answer in its report. The cache's own never change, so one of those gets a copy."""
    answer = (str(found), found.last_good, None if found.fixed_in else found.first_bad)
    if not folder.resolve().is_relative_to(run.cache.root.resolve()) and os.access(folder, os.W_OK):
        add_bisected(folder, *answer)
        return folder

    def copy(target: Path) -> None:
        for name in Reproducer.open(folder).files:
            inside(target, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(inside(folder, name), target / name)
        add_bisected(target, *answer)

    amended = run.cache.get(REPRODUCER, {"of": hash_file(folder / DOCUMENT_FILE), "bisected": answer}, copy).folder
    make_scripts_runnable(amended)
    return amended


def release_of(run: Run, name: str) -> Version:
    """Without the hash that tells one build folder from another."""
    if not VERSION.fullmatch(name):
        name = (open_toolchain(run.cache, name, run.settings.offline) or installed_toolchain()).version
    match = VERSION.match(name)
    return Version(match[0] if match else "0")


class FailureTest:
    """A toolchain is bad if it shows the reproducer's failure, or its wrong numbers."""

    def __init__(self, run: Run, folder: Path, reproducer: Reproducer, min_change: float) -> None:
        self.run, self.folder, self.reproducer, self.min_change = run, folder, reproducer, min_change
        self.tried: list[BisectStep] = []
        self.built: dict[str, tuple[Path, Toolchain]] = {}

    def check_ends(self, good: str, bad: str, has_failed: bool) -> None:
        if has_failed:
            result = ProbeResult(self.reproducer.stage, self.reproducer.error, is_wrong=self.reproducer.kind == "wrong")
            self.note(bad, "bad", str(result))
        elif (found := self.judge(bad)).judgement != "bad":
            raise RequestError(f"--bad {bad} does not show this failure: it {found.reason}\nGive one that does.")
        if (found := self.judge(good)).judgement != "good":
            raise RequestError(f"--good {good} is not good: it {found.reason}\nGive one that passes.")

    def judge(self, name: str) -> BisectStep:
        try:
            result = self.try_on(name)
        except MachineError:
            raise
        except RequestError as error:
            return self.note(name, "skipped", f"cannot be tried: {str(error).splitlines()[0][:300]}")
        if not result.stage:
            return self.judge_passing(name)
        if result.reproduces(self.reproducer) and not is_elsewhere(self.reproducer.error, result.log):
            return self.note(name, "bad", str(result))
        cannot_read = result.stage == "compile" and result.ending not in (TIME, MEMORY) and not self.parses(name)
        why = "cannot read the input or the flags" if cannot_read else "has another failure"
        return self.note(name, "skipped", f"{why}; it {result}")

    def judge_passing(self, name: str) -> BisectStep:
        shutil.rmtree(self.built[name][0])
        return self.note(name, "good", "passes" if self.reproducer.has_artifact else "compiles")

    def try_on(self, name: str) -> ProbeResult:
        log.info("trying %s", name)
        toolchain = open_toolchain(self.run.cache, name, self.run.settings.offline) or installed_toolchain()
        self.built[name] = Path(tempfile.mkdtemp(dir=self.run.cache.scratch)), toolchain
        return probe(self.run, self.folder, self.reproducer, toolchain, self.built[name][0])

    def parses(self, name: str) -> bool:
        folder, toolchain = self.built[name]
        parsing = replace(self.reproducer, kind="compile", flags=[*self.reproducer.flags, "--compile-to=input"])
        return probe(self.run, self.folder, parsing, toolchain, folder).stage is None

    def note(self, name: str, judgement: Judgement, reason: str) -> BisectStep:
        log.info("%s is %s: it %s", name, judgement, reason)
        self.tried.append(BisectStep(name, judgement, reason))
        return self.tried[-1]


class _SlowdownTest(FailureTest):
    """A toolchain is bad if, raced against the good one, it has half of the whole loss. So a small step is not."""

    def check_ends(self, good: str, bad: str, has_failed: bool) -> None:
        for option, name in (("--good", good), ("--bad", bad)):
            if (result := self.try_on(name)).stage:
                swapped = " To find where a failure ends, swap --good and --bad." * (name == good)
                raise RequestError(f"{option} {name} cannot be raced: it {result}\nGive one that passes.{swapped}")
        self.good, self.races = good, dict[str, Race]()
        self.note(good, "good", "is the baseline")
        if (found := self.judge_passing(bad)).judgement != "bad":
            raise RequestError(f"--bad {bad} is not bad: it passes, and {found.reason}. There is nothing to bisect.")
        self.min_change = max(self.min_change, math.sqrt(self.slowdown(bad)) - 1)

    def judge_passing(self, name: str) -> BisectStep:
        rule = Rule(self.min_change, 1, self.run.settings.processes)
        race = self.races[name] = race_artifacts(self.run, self.side(name), self.side(self.good), "", rule)
        if not race.speedup:
            return self.note(name, "skipped", f"cannot be raced: {race.note}")
        judgements: dict[str, Judgement] = {"slower": "bad", "unclear": "skipped" if race.speedup.ratio < 1 else "good"}
        reason = f"takes {self.slowdown(name):.2f} times as long as {self.good}"
        return self.note(
            name, judgements.get(race.verdict, "good"), reason + ", unproven" * (race.verdict == "unclear")
        )

    def slowdown(self, name: str) -> float:
        speedup = self.races[name].speedup
        assert speedup
        return 1 / speedup.ratio

    def side(self, name: str) -> Side:
        folder, toolchain = self.built[name]
        return folder, toolchain.runtime or keep_installed_runtime(self.run.cache)

    def reproducer_for(self, name: str) -> Path:
        return slowdown_reproducer(self.run, self.side(name), self.side(self.good), self.races[name])
