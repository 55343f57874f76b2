"""A loaded Artifact that runs a forward pass."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sharkbench.core.signature import FIXED_INPUTS, FORWARD, Arrays
from sharkbench.errors import RequestError
from sharkbench.ops.indices import refusing_bad_indices
from sharkbench.processing.items import Item
from sharkbench.processing.module import Module, Options, Save, Write
from sharkbench.runtime.forking import before_each_fork
from sharkbench.scenarios.forward.printing import answer_lines

if TYPE_CHECKING:
    from sharkbench.processing.prediction import Answers

log = logging.getLogger(__name__)


class ForwardModule(Module):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.signature.state:
            before_each_fork(self._keep_for_child)

    @property
    def _options(self) -> tuple[str, ...]:
        from sharkbench.processing.postprocessing import POSTPROCESSORS

        return POSTPROCESSORS.get(self._manifest.case.task or "", (None, ()))[1]

    @refusing_bad_indices()
    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Arrays:
        for name, values in self.signature.processing.get(FIXED_INPUTS, {}).items():
            if not np.array_equal(inputs.pop(name, values), values):
                raise RequestError(f"This Artifact is built for another {name}. Compile it with yours in --inputs.")
        names = {name: [spec.name for spec in entry.inputs] for name, entry in self.signature.entry_points.items()}
        known = [each for own in names.values() for each in own]
        only = FORWARD if FORWARD in names else next(iter(names)) if len(names) == 1 else None
        if unnamed or (not only and (not inputs or inputs.keys() - known)):
            raise RequestError(f"Pass the inputs by name: module({', '.join(f'{each}=...' for each in known)})")
        if only:
            return self._call(only, inputs)
        # Of several towers, those that are given inputs run.
        given = {name: {each: inputs[each] for each in own if each in inputs} for name, own in names.items()}
        return {key: array for name, own in given.items() if own for key, array in self._call(name, own).items()}

    def _predict(self, folder: Path, items: list[Item], options: Options) -> "Answers":
        from sharkbench.processing.context import Context
        from sharkbench.processing.postprocessing.base import PostprocessOptions
        from sharkbench.processing.prediction import Predictor

        if folder not in self._processors:
            context = Context(folder, self._manifest.case.task or "", self.signature.processing)
            self._processors[folder] = Predictor(self.signature.entry_points, context)
        return self._processors[folder].answer(self._call, items, PostprocessOptions(**options))

    def _run_items(self, items: list[Item], options: Options, write: Write, save: Save) -> None:
        answers = self._files.use(lambda folder: self._predict(folder, items, options))
        log.info("preparation %.1f ms, model %.1f ms, post-processing %.1f ms", *answers.timing_ms.values())
        # A mask has a number for each pixel, which only --output holds.
        light = [{key: value for key, value in answer.items() if key != "mask"} for answer in answers]
        document = {"answers": light, "similarities": answers.similarities, "timing_ms": answers.timing_ms}
        try:
            for line in answer_lines([item.name for item in items], answers, answers.similarities):
                write(line + "\n")
        finally:  # A closed pipe ends only the printing.
            save(document, answers._arrays())

    def _run_arrays(self, inputs: dict[str, Any], options: Options) -> Arrays:
        return self(**inputs)
