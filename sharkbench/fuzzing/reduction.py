"""Reduces a failing program as PyTorch code. Unlike MLIR, that can lose sizes, types and dynamic axes too."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sharkbench.core.case import Case
from sharkbench.errors import StageError
from sharkbench.errors.symptom import are_alike
from sharkbench.fuzzing.building import build_and_check, symptom_in, with_pytorch
from sharkbench.pipeline.qualify import Candidate
from sharkbench.pipeline.run import Run
from sharkbench.sources.fuzz.program import FILE, FuzzProgram

# Sizes are tried at these, and so many are shrunk one by one.
SMALL_SIZES, MAX_SIZES = (2, 9), 4


def edited(run: Run, edit: str, program: FuzzProgram, *arguments: Any) -> FuzzProgram | None:
    """By the name of an edit in `sources/fuzz/edits.py`, which needs PyTorch. None if the result is not valid."""
    try:
        return with_pytorch(run, _edited, edit, program, *arguments)
    except StageError as error:
        if not error.ending:
            raise
        return None  # PyTorch crashes on some shapes that it should refuse.


class Reducer:
    """`program` is the smallest so far that fails in the same way, and `failure` is how it did."""

    def __init__(self, run: Run, case: Case, program: FuzzProgram, failure: Candidate) -> None:
        self._run, self._case = run, case
        self.program, self.failure, self.symptom = program, failure, str(symptom_in(failure))
        self._tried = {program.digest}

    def drop_statements(self) -> None:
        """First the statement that is blamed, alone, and then by delta debugging."""
        self._original = self.program
        self._kept, self._outputs = [each.name for each in self.program.statements], set(self.program.outputs)
        self._keep_blamed()
        length = len(self._kept)
        while length > 1 and len(self._kept) > 1:
            length = (min(length, len(self._kept)) + 1) // 2
            for start in reversed(range(0, len(self._kept), length)):
                self._keep(self._kept[:start] + self._kept[start + length :])
        while len(self._kept) > 1 and any(
            self._keep([each for each in self._kept if each != name]) for name in self._kept
        ):
            pass
        self._keep(self._kept, outputs=())

    def simplify(self) -> None:
        """Takes away what the failure does not need, so that its cause names only what it does."""
        if self.program.symbols:
            number = self.failure.miss.set if self.failure.miss else 0
            self._try("with_sets", self.program, [0, 1, 0, 1] if number < 2 else [number] * 4)
        for dtype in sorted({str(each.arrays[0].dtype) for each in self.program.leaves} - {"float32"}):
            self._try("in_float32", self.program, dtype)
        self._try("without_weights", self.program)
        if len(self.program.statements) > 1:
            self.drop_statements()

    def shrink(self) -> None:
        """Leaves tensors that a report can quote."""
        if not self._try("resized", self.program, dict.fromkeys(self._sizes(), SMALL_SIZES[0])):
            for size in self._sizes()[:MAX_SIZES]:
                any(self._try("resized", self.program, {size: small}) for small in SMALL_SIZES if small < size)

    def _sizes(self) -> list[int]:
        sizes = {size for each in self.program.leaves for size in each.shape if isinstance(size, int)}
        return sorted((size for size in sizes if size > SMALL_SIZES[0]), reverse=True)

    def _keep_blamed(self) -> None:
        """The one whose line the error names, or the first that is wrong once every value is an output."""
        if not self.failure.miss:
            line = re.search(rf"{re.escape(FILE)}:(\d+)", str(self.failure.result.error))
            if line and (statement := self.program.statement_at(int(line[1]))):
                self._keep([statement.name])
            return
        if len(self._kept) > 1:
            self._keep(self._kept, outputs=self._kept)
        number = self.failure.miss.output.rpartition("_")[2]
        wrong = self.program.outputs[int(number) if number.isdecimal() else 0]
        needed = replace(self.program, outputs=(wrong,)).pruned().statements
        if not self._keep([wrong]):
            self._keep([each.name for each in needed])

    def _keep(self, names: list[str], outputs: Collection[str] | None = None) -> bool:
        outputs = self._outputs if outputs is None else set(outputs)
        if is_kept := bool(names) and self._try("keeping", self._original, names, outputs):
            self._kept, self._outputs = names, outputs
        return is_kept

    def _try(self, edit: str, *arguments: Any) -> bool:
        program = edited(self._run, edit, *arguments)
        if not program or program.digest in self._tried:
            return bool(program and program.digest == self.program.digest)
        self._tried.add(program.digest)
        candidate = build_and_check(self._run, self._case, program)
        symptom = symptom_in(candidate)
        if is_same := symptom is not None and are_alike(symptom, self.symptom):
            self.program, self.failure = program, candidate
        return is_same


def _edited(edit: str, *arguments: Any) -> FuzzProgram | None:
    from sharkbench.sources.fuzz import edits
    from sharkbench.sources.fuzz.evaluation import Rejected

    with suppress(Rejected):
        return getattr(edits, edit)(*arguments)
    return None
