"""A reproducer as a source: its MLIR with its own flags, held against its own expected outputs and bounds."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.compiler.target import split_target
from sharkbench.core.archive import WEIGHTS_FILE, read_archive
from sharkbench.core.case import LATE_FIELDS, Case, refuse_options
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, PROCESSOR_FOLDER, Manifest
from sharkbench.core.program import Program
from sharkbench.core.signature import Signature
from sharkbench.errors import RequestError, Unavailable
from sharkbench.files import files_under, hash_file, inside
from sharkbench.reproducers.document import DOCUMENT_FILE, RUN_SCRIPT, Reproducer
from sharkbench.reproducers.trust import refuse_file_flags
from sharkbench.sources.base import OPEN_OPTIONS, ProgramSource
from sharkbench.sources.mlir.text import read_mlir, require_readable

# It adds no flag to the reproducer's.
RECIPE = "bare"


class ReproducerFolder(ProgramSource):
    name, has_own_options = "a reproducer", True

    def __init__(self, asked: Case) -> None:
        refuse_options(
            asked, tuple(asked.changed_fields().keys() - set(OPEN_OPTIONS)), f"{self.name}, which has its own"
        )
        self.folder = Path(asked.model).expanduser().absolute()
        self._reproducer = reproducer = Reproducer.open(self.folder)
        if not reproducer.mlir:
            raise Unavailable(
                f"{self.folder} is of a failure before IREE, so it has no MLIR. Its {RUN_SCRIPT} shows it."
            )
        if not asked.trust_remote_code:
            refuse_file_flags(reproducer.flags)
        self._mlir = inside(self.folder, reproducer.mlir)
        self._needed = [reproducer.mlir]
        own = Case(asked.model)
        if reproducer.has_artifact:
            manifest = Manifest.open(self.folder)
            own, self._needed = manifest.case, [*self._needed, WEIGHTS_FILE, *_golden_files(manifest)]
        if missing := [name for name in self._needed if not inside(self.folder, name).is_file()]:
            raise RequestError(f"The reproducer {self.folder} lacks {missing[0]}. Copy the whole folder again.")
        require_readable(self._mlir)
        target, pins, self._flags = split_target(reproducer.case.target, reproducer.flags)
        if asked.target != Case.target:
            if asked.backend != reproducer.case.backend:
                raise Unavailable(f"{self.folder} is a reproducer for {target}, and not for {asked.backend}.")
            target, pins = asked.target, []
        given = {flag.partition("=")[0] for flag in asked.iree_flags}
        flags = (*(flag for flag in pins if flag.partition("=")[0] not in given), *asked.iree_flags)
        late: dict[str, Any] = {name: getattr(asked, name) for name in LATE_FIELDS}
        late |= {"target": target, "iree_flags": flags}
        self.case = replace(own, recipe=RECIPE, trust_remote_code=asked.trust_remote_code, ids=None, **late)
        self.processor = self.folder / PROCESSOR_FOLDER

    def identity(self) -> dict[str, Any]:
        names = [DOCUMENT_FILE, *self._needed]
        return {"files": {name: hash_file(self.folder / name) for name in names}}

    def write_golden(self, folder: Path) -> dict[str, Any]:
        if not self._reproducer.has_artifact:
            Golden(folder, "none", Signature({}), [], is_given=True).save()
            return {"notes": []}
        for name, path in files_under(self.folder / GOLDEN_FOLDER).items():
            shutil.copyfile(path, folder / name)
        replace(Golden.open(folder), is_given=True).save()
        return {"notes": []}

    def write_program(self, folder: Path, golden: Path, facts: dict[str, Any]) -> None:
        """Our kernels are bound in its MLIR already, and its weights packed."""
        has_artifact = self._reproducer.has_artifact
        weights = read_archive(self.folder / WEIGHTS_FILE) if has_artifact else {}
        signature = Manifest.open(self.folder).signature if has_artifact else Signature({})
        flags = tuple(self._flags)
        Program(read_mlir(self._mlir), weights, signature, RECIPE, {}, is_verbatim=True, flags=flags).save(folder)


def _golden_files(manifest: Manifest) -> list[str]:
    return [name for name in manifest.files if name.startswith(f"{GOLDEN_FOLDER}/")]
