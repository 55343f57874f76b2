"""An MLIR file as a source. The compiler gets its text as it is."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.core.archive import SCOPE, read_archive
from sharkbench.core.case import Case, refuse_options
from sharkbench.core.golden import Golden
from sharkbench.core.program import NO_DEMOTION, Program
from sharkbench.errors import RequestError
from sharkbench.errors.symptom import headline
from sharkbench.files import hash_file
from sharkbench.sources.base import OPEN_OPTIONS, ProgramSource
from sharkbench.sources.mlir import data
from sharkbench.sources.mlir.text import parse, read_mlir, require_readable
from sharkbench.text import some_of

PARAMETER = re.compile(r'\.parameter\.named<(?:"([^"]*)"::)?"([^"]*)"')


class MlirFile(ProgramSource):
    name = "an MLIR file"

    def __init__(self, case: Case) -> None:
        refuse_options(case, tuple(case.changed_fields().keys() - {*OPEN_OPTIONS, "inputs", "dynamic"}), self.name)
        if case.is_redacted:
            raise RequestError("Only the hash of this Case's --inputs was kept. Give the file in its place.")
        self.path = Path(case.model).expanduser().absolute()
        require_readable(self.path)
        # Nothing in it is ours to rewrite, so a recipe only chooses flags.
        self.case = replace(case, recipe="stock" if case.recipe == "tuned" else case.recipe, full_size=False)
        self._beside, self._weights = data.files_beside(self.path), self.path.with_suffix(".irpa")
        self._inputs = Path(case.inputs).expanduser().absolute() if case.inputs else None
        if self._inputs and not (self._inputs.is_file() and self._inputs.suffix.lower() == data.ARCHIVE):
            raise RequestError(f"--inputs {case.inputs}: there is no such .npz file.")

    def identity(self) -> dict[str, Any]:
        files = [self.path, *self._beside, *[self._weights] * self._weights.is_file()]
        inputs = self._inputs and hash_file(self._inputs)
        return {"files": {each.name: hash_file(each) for each in files}, "inputs": inputs}

    def write_golden(self, folder: Path) -> dict[str, Any]:
        from iree.compiler import ir

        from sharkbench.sources.mlir import golden
        from sharkbench.sources.mlir.calls import calls_of
        from sharkbench.sources.mlir.functions import has_mutable_globals, public_functions

        text, arrays, notes = read_mlir(self.path), self._arrays(), []
        tolerance = golden.tolerance_in([each for each in arrays if each.role == data.TOLERANCE])
        try:
            module = parse(text)
            functions, has_globals = public_functions(module), has_mutable_globals(module)
        except ir.MLIRError as error:  # The compiler under test has the last word, and may know more dialects.
            notes += [_unread(error)] * bool(arrays)
            functions, has_globals, arrays = [], False, []
        calls = calls_of(functions, [each for each in arrays if each.role != data.TOLERANCE], self.path.name)
        if calls:
            self._require_weights(text)
        signature = golden.signature_of(functions, calls, has_globals)
        golden.golden_of(folder, signature, calls, text, tolerance, is_private=bool(self._inputs)).save()
        called, stem = {call.function.name for call in calls}, self.path.stem
        if calls and (idle := [f"@{each.name}" for each in functions if each.name not in called]):
            notes.append(f"For want of expected outputs, {some_of(idle, 8)} was only compiled.")
        if functions and not calls:
            where = "--inputs" if self._inputs else f"{stem}.npz, or as {stem}.input0.npy and {stem}.output0.npy"
            notes.append(f"To check it, save the arrays input0, output0 and so on in {where}.")
        return {"notes": notes, "flags": [NO_DEMOTION] * golden.keeps_float64(calls)}

    def write_program(self, folder: Path, golden: Path, facts: dict[str, Any]) -> None:
        signature, flags = Golden.open(golden).signature, tuple(facts["flags"])
        text, recipe = read_mlir(self.path), self.case.recipe
        Program(text, self._read_weights(), signature, recipe, {}, is_verbatim=True, flags=flags).save(folder)

    def _arrays(self) -> list[data.Given]:
        """--inputs replaces the arrays beside the file, unless those are only its expected outputs."""
        beside = data.read_arrays({path: label for path, label in self._beside.items() if path != self._inputs})
        if not self._inputs:
            return beside
        given = data.read_arrays({self._inputs: ""})
        is_whole = any(each.role == data.OUTPUT for each in given) or any(each.role == data.INPUT for each in beside)
        return given if is_whole else given + beside

    def _read_weights(self) -> dict[str, Any]:
        try:
            return read_archive(self._weights) if self._weights.is_file() else {}
        except (ValueError, RuntimeError, TypeError, IndexError) as error:
            raise RequestError(
                f"{self._weights} is no parameter archive with all its values ({headline(str(error))}). "
                "Write it with iree-convert-parameters, without --strip or --splat."
            ) from error

    def _require_weights(self, text: str) -> None:
        named, held = PARAMETER.findall(text), self._read_weights()
        if other := [scope for scope, _ in named if scope != SCOPE]:
            raise RequestError(f'{self.path.name} has parameters in the scope "{other[0]}". Call that "{SCOPE}".')
        if missing := [name for _, name in named if name not in held]:
            raise RequestError(
                f"{self.path.name} reads the parameters {some_of(missing, 4)}. Put them in {self._weights}"
            )


def _unread(error: Exception) -> str:
    return (
        f"Its data is not used, since the installed IREE cannot read it ({headline(str(error))[:200]}). "
        "If it has your own dialects, save it with: iree-opt --mlir-print-op-generic"
    )
