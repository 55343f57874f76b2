"""Test-case reduction: shrinks a program by delta debugging, for as long as the same failure stays."""

import logging
import math
import shlex
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

from sharkbench.builds.artifact import COMPILING
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.errors import TIME, OutOfTime, RequestError, StageError
from sharkbench.errors.symptom import headline, place_of
from sharkbench.pipeline.output import require_writable, write_output
from sharkbench.pipeline.run import Run
from sharkbench.reproducers import writing
from sharkbench.reproducers.document import REDUCED_FILE, RUN_SCRIPT, Reproducer, is_reproducer, make_scripts_runnable
from sharkbench.toolchains.compiler import Toolchain, installed_toolchain
from sharkbench.triage import tracing
from sharkbench.triage.edits import Action, Counts, Edit
from sharkbench.triage.inputs import TriageInput, require_failure
from sharkbench.triage.layers import UnknownToPyTorch, Value
from sharkbench.triage.locate import first_wrong_value
from sharkbench.triage.probe import ProbeResult, check_artifact, in_worker, scratch_folder, try_compile
from sharkbench.triage.reference import NoReference, Reference, find_reference

MAX_BUDGET = 1e6
# A candidate that takes so many times as long as the whole program has met another fault.
MAX_SLOWDOWN, MIN_SECONDS = 5, 30
# A smaller program must keep this share of the error. Otherwise it may be wrong only by rounding.
MIN_ERROR_SHARE = 0.1
# So many ops count as near to one that an error names, and so many such places are tried.
NEAR, MAX_PLACES = 16, 8
ORDER: tuple[Action, ...] = ("symbols", "outputs", "ops", "loose ops", "bypass")
EDITING = (*COMPILING, "sharkbench.triage.editing", __name__)
SHRINKING = ("torch", "sharkbench.triage.values.shrinking", __name__)
PROVEN = "which gives the expected outputs of the whole program"
log = logging.getLogger(__name__)


class FaultBeforeIree(RequestError):
    """IREE runs the program as PyTorch does, so it was wrong already when IREE got it."""


@dataclass(frozen=True)
class Reduction:
    """The counts are of tensor ops. It `is_finished` if no edit that we know keeps the failure.

    A `reference` is named where it is not PyTorch.
    """

    folder: str
    symptom: str
    ops_before: int
    ops: int
    tries: int
    seconds: float
    is_finished: bool
    reference: str | None = None

    @property
    def command(self) -> str:
        return shlex.join(["sh", str(Path(self.folder, RUN_SCRIPT))])

    def __str__(self) -> str:
        more = "" if self.is_finished else " It was stopped early, and goes on if you give it that folder."
        path = Path(self.folder, REDUCED_FILE)
        return f"{path} has {self.ops} of the {self.ops_before} tensor ops, and fails in the same way.{more}"


def require_budget(option: str, seconds: float) -> None:
    if not 0 < seconds <= MAX_BUDGET:
        raise RequestError(f"{option} is in seconds, above 0 and up to a million, not {seconds:g}.")


def require_room(folder: Path) -> None:
    if any(folder.glob("[!.]*")) and not (is_reproducer(folder) and (folder / REDUCED_FILE).exists()):
        raise RequestError(f"{folder} holds something other than an earlier reduction. Choose a new folder with -o.")
    require_writable(folder, for_reproducer=True)


def reduce(
    run: Run, given: TriageInput, output: Path, budget: float, good: str | None = None, first: Value | None = None
) -> Reduction:
    """Writes each smaller program to `output` at once, so an interruption loses nothing.

    `good` is a toolchain that passes, and `first` is where `locate` found that wrong numbers begin.
    """
    source, reproducer = require_failure(given, ("compile", "run", "wrong"), "reduce")
    reducer, started = _Reducer(run, source, reproducer, output), time.monotonic()
    is_finished = False
    with run.pool.limited(until=started + budget):
        try:
            reducer.begin(good)
            seconds = max(MAX_SLOWDOWN * (time.monotonic() - started), MIN_SECONDS)
            with run.pool.limited(**({} if reproducer.ending == TIME else {"seconds": seconds})):
                reducer.shrink(first)
            reducer.publish()
            is_finished = True
        except OutOfTime:
            if not reducer.counts:
                raise RequestError(f"One try takes longer than the budget of {budget:.0f} s. Raise it.") from None
        except KeyboardInterrupt:
            if reducer.counts:
                log.warning("the smallest program so far is in %s", output)
            raise
    sizes = reducer.ops_before, reducer.published_ops
    seconds, reference = time.monotonic() - started, reducer.reference.name if reducer.reference else None
    return Reduction(str(output), reproducer.symptom, *sizes, reducer.tries, seconds, is_finished, reference)


class _Reducer:
    def __init__(self, run: Run, source: Path, reproducer: Reproducer, output: Path) -> None:
        self.run, self.output, self.toolchain = run, output, run.toolchain or installed_toolchain()
        self.best, self.reproducer, self.original = source, reproducer, reproducer
        self.counts: Counts = {}
        self.ops_before = self.tries = self.published_ops = 0
        self.reference: Reference | None = None
        self._trace = self._new_folder()
        self._seen: set[int] = set()
        self._why_not, self._has_passed = "has no op that could be kept.", False

    def begin(self, good: str | None) -> None:
        earlier = Reproducer.open(self.output) if is_reproducer(self.output) else None
        if earlier and (earlier.case, earlier.symptom) == (self.original.case, self.original.symptom):
            with suppress(StageError):
                self.published_ops = self._query(self.output, attrgetter("tensor_ops"))
        manifest = Manifest.open(self.best) if self.original.has_artifact else None
        if not any(self._begin_at(miss, manifest, good) for miss in self._suspects(manifest)):
            may_lie_before = self.original.kind == "wrong" and not self.reference
            advice = "Use sharkbench locate: the fault may lie before IREE." * may_lie_before
            raise (FaultBeforeIree if may_lie_before and self._has_passed else RequestError)(
                f"On IREE {self.toolchain.version}, the program by itself {self._why_not}\n"
                f"{advice or 'Give the toolchain that fails with --iree.'}"
            )
        self.ops_before = self.counts["tensor ops"]

    def shrink(self, first: Value | None) -> None:
        if self.reference or not self.original.has_artifact:
            self._attempt(Edit("inline"))
        self._drop_ignored_outputs()
        if not self.original.has_artifact:
            self._close_in()
        elif self.original.kind == "wrong" and not self.reference:
            self._start_at(first)
        # A bypass changes the values after it, and a trace knows only the old ones.
        actions = [action for action in ORDER if not (self.reference and action == "bypass")]
        while sum(map(self._sweep, actions)):
            pass
        if not self.original.has_artifact:
            self._attempt(Edit("locations"))

    def publish(self) -> None:
        write_output(self.best, self.output)
        make_scripts_runnable(self.output)
        self.published_ops = self.counts["tensor ops"]

    def _suspects(self, manifest: Manifest | None) -> list[Miss | None]:
        """A module that fails when it runs does not say on which set of inputs."""
        if not manifest or self.original.kind != "run" or manifest.signature.state:
            return [self.original.miss]
        sets = Golden.open(self.best / GOLDEN_FOLDER).sets
        return [Miss(number, next(iter(each.outputs))) for number, each in enumerate(sets)]

    def _begin_at(self, miss: Miss | None, manifest: Manifest | None, good: str | None) -> bool:
        self.reproducer, self.reference, self._seen = replace(self.original, miss=miss), None, set()
        if manifest and manifest.is_verbatim:
            self._find_reference(manifest, good)
        try:
            if self._attempt(Edit("none")):
                return True
        except UnknownToPyTorch:
            assert manifest
            self._find_reference(manifest, good)
            return self._attempt(Edit("none"))
        return self._begin_on_own_mlir(manifest, good)

    def _find_reference(self, manifest: Manifest, good: str | None) -> None:
        if manifest.signature.state:
            raise NoReference(
                "It keeps state, so only PyTorch can be its reference. Reduce the model's own reproducer."
            )
        self.reference = find_reference(self.run, self.best, self.reproducer, good, self._trace)

    def _begin_on_own_mlir(self, manifest: Manifest | None, good: str | None) -> bool:
        """With PyTorch as the reference, the Program is bound anew, and today's workarounds may hide an old fault."""
        if not manifest or self.reference or not self.original.mlir:
            return False
        try:
            self._find_reference(manifest, good)
        except NoReference:
            return False
        self._seen.clear()
        return self._attempt(Edit("none"))

    def _drop_ignored_outputs(self) -> None:
        """Keeps only the one that is wrong, unless the fault needs the others."""
        if (miss := self.reproducer.miss) and self.counts["outputs"] > 1:
            (entry,) = Manifest.open(self.best).signature.entry_points.values()
            index = [spec.name for spec in entry.outputs].index(miss.output)
            self._attempt(Edit("other outputs", index, index + 1))

    def _start_at(self, first: Value | None) -> None:
        """Tries the layer where the wrong numbers begin: alone, with what comes just before it, and with all."""
        if not first and self.counts["ops"] > 2 * NEAR:
            first = first_wrong_value(self.run, self.best, self.reproducer.miss)
        if first and (numbers := self._query(self.best, methodcaller("ops_in", first.module, first.line))):
            log.info("starting at %s", first.place)
            for before in (0, 2 * NEAR, numbers[0]):
                if self._attempt(Edit("others", max(numbers[0] - before, 0), numbers[-1] + 1)):
                    self._drop_ignored_outputs()
                    return

    def _close_in(self) -> None:
        """Tries the ops around the line that the error names. That spares a large program its slowest compiles."""
        if not (place := place_of(self.reproducer.error)):
            return
        numbers = self._query(self.best, methodcaller("ops_at", place))
        middles = list({number // NEAR: number for number in numbers}.values())
        for middle in middles[:MAX_PLACES]:
            if self._attempt(Edit("others", max(middle - 2 * NEAR, 0), middle + NEAR)):
                return

    def _sweep(self, action: Action) -> bool:
        """Removes chunks of half the size each round, from the end, where that saves the most time."""
        has_shrunk, length = False, self.counts[action]
        while length > 1:
            length = (min(length, self.counts[action]) + 1) // 2
            stop = self.counts[action]
            while stop > 0:
                if self._attempt(Edit(action, max(stop - length, 0), stop)):
                    has_shrunk = True
                    self._drop_ignored_outputs()
                stop = min(stop - length, self.counts[action])
        return has_shrunk

    def _query(self, folder: Path, query: Callable[[Any], Any]) -> Any:
        return in_worker(self.run, EDITING, "compile", _queried, folder / REDUCED_FILE, query)

    def _attempt(self, edit: Edit) -> bool:
        """Makes an edit to the best program, and keeps it if the failure stays."""
        has_artifact = self.original.has_artifact
        with scratch_folder(self.run) as scratch:
            arguments = (self.best, self.reproducer, edit, self._seen, self.toolchain, artifact := scratch / "artifact")
            traced = (self._trace, f"{self.reference.name}, {PROVEN}") if self.reference else None
            imports = SHRINKING if has_artifact and not traced else EDITING
            try:
                made = in_worker(self.run, imports, "compile", _edited, *arguments, traced)
            except StageError as error:
                self._why_not = f"cannot be taken apart: {headline(error.message)}"
                return False
            if made is None:
                return False
            text, counts = made
            self._seen.add(zlib.crc32(text.encode()))
            self.tries += 1
            if has_artifact:
                result = check_artifact(self.run, artifact, self.toolchain)
            else:
                result = try_compile(self.run, self.toolchain, self.original.flags, text, scratch)
            if not self._is_same(result):
                other = self.reference.name if self.reference else "PyTorch's run of it"
                passes = f"agrees with {other}." if has_artifact else "compiles."
                self._why_not, self._has_passed = str(result) if result.stage else passes, not result.stage
                return False
            if self.reference and not self._trace_again(self.reference, artifact, text, result):
                return False
            self._keep(text, result, artifact, finds_pass=edit.action == "locations")
        self.counts = counts
        if counts["tensor ops"] <= (self.published_ops or math.inf):  # An earlier reduction may still be the smaller.
            self.publish()
        log.info("%d tensor ops, after %d tries", counts["tensor ops"], self.tries)
        return True

    def _trace_again(self, reference: Reference, artifact: Path, text: str, result: ProbeResult) -> bool:
        """The reference must be right on the smaller program too, which rules out one that reads unwritten memory."""
        trace = self._new_folder()
        if fault := reference.trace(self.run, artifact, text, result.miss, trace):
            self._why_not = f"has no steady reference: {reference.name} {fault}"
        else:
            trace, self._trace = self._trace, trace
        shutil.rmtree(trace, ignore_errors=True)
        return not fault

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.run.cache.scratch))

    def _is_same(self, result: ProbeResult) -> bool:
        before, now = self.original.miss, result.miss
        is_as_wrong = not (before and now and now.whole) or now.whole >= MIN_ERROR_SHARE * (before.whole or 1)
        return result.reproduces(self.original) and is_as_wrong

    def _keep(self, text: str, result: ProbeResult, artifact: Path, finds_pass: bool) -> None:
        folder, toolchain = self._new_folder(), self.toolchain.describe()
        reproducer = replace(
            self.original, mlir=REDUCED_FILE, error=result.error, miss=result.miss, toolchain=toolchain
        )
        if reproducer.has_artifact:
            in_worker(self.run, EDITING, "compile", writing.of_artifact, folder, reproducer, result.log, artifact)
        else:
            compiler = self.toolchain if finds_pass else None
            in_worker(self.run, EDITING, "compile", writing.of_text, folder, reproducer, result.log, text, compiler)
        if self.counts:
            shutil.rmtree(self.best, ignore_errors=True)
        self.best, self.reproducer = folder, Reproducer.open(folder)


def _queried(path: Path, query: Callable[[Any], Any]) -> Any:
    from sharkbench.triage.editing import Editor

    return query(Editor(path.read_text(encoding="utf-8")))


def _edited(
    source: Path,
    reproducer: Reproducer,
    edit: Edit,
    seen: set[int],
    toolchain: Toolchain,
    artifact: Path,
    traced: tuple[Path, str] | None,
) -> tuple[str, Counts] | None:
    """In a worker: gives the edited program's text and counts, or None if it is empty or has been `seen`.

    `traced` has the folder of a reference's trace, and its name.
    """

    def is_new(text: str) -> bool:
        return zlib.crc32(text.encode()) not in seen

    if traced:
        return tracing.edited_artifact(source, reproducer, edit, is_new, toolchain, artifact, *traced)
    if reproducer.has_artifact:
        from sharkbench.triage.values.shrinking import edited_artifact

        return edited_artifact(source, reproducer, edit, is_new, toolchain, artifact)
    from sharkbench.triage.editing import Editor

    editor = Editor(reproducer.text_in(source))
    return (editor.text, editor.counts()) if editor.apply(edit) and is_new(editor.text) else None
