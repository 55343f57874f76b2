"""A loaded Artifact that trains."""

import os
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.core.state import SAVE
from sharkbench.core.training import DROPOUT_STEP, LABELS, LEARNING_RATE, LOSS, SEED, STEP, gradient_of
from sharkbench.errors import RequestError
from sharkbench.ops.indices import refusing_bad_indices
from sharkbench.processing.module import Module
from sharkbench.scenarios.training.checkpoint import save_checkpoint
from sharkbench.scenarios.training.labels import IGNORED


class TrainingModule(Module):
    """`learning_rate`, `dropout` and `seed` may be set between steps."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.signature.training
        self._training, self._process = self.signature.training, os.getpid()
        self.learning_rate: float = self._training.learning_rate
        self.dropout, self.seed = True, 0

    @refusing_bad_indices()
    def train_step(self, /, *unnamed: Any, **batch: Any) -> dict[str, Any]:
        """Gives the `loss` from before the update. With no optimiser, it gives the `gradients` by name too."""
        name = DROPOUT_STEP if self.dropout and DROPOUT_STEP in self.signature.entry_points else STEP
        entry, settings = self.signature.entry_points[name], self._settings()
        own = tuple(spec for spec in entry.inputs if spec.name not in settings)
        if unnamed:
            call = ", ".join(f"{spec.name}=..." for spec in own)
            raise RequestError(f"Pass the batch by name: module.train_step({call})")
        _refuse_bad_labels(own, batch)
        given = replace(entry, inputs=own).bind(batch) | settings
        outputs = self._call(name, {spec.name: given[spec.name] for spec in entry.inputs})
        found = {each: outputs[gradient_of(each)] for each in self._training.trained if gradient_of(each) in outputs}
        return {LOSS: float(outputs[LOSS])} | ({"gradients": found} if found else {})

    def save_pretrained(self, path: str | os.PathLike[str]) -> None:
        """Writes the weights as they are now, with the config and the processor's files if the model has those."""
        state = self._call(SAVE, {})
        weights = {key: state[name] for key, name in self._training.checkpoint.items()}
        self._files.use(lambda folder: save_checkpoint(Path(path).expanduser(), weights, self._training.config, folder))

    def _settings(self) -> dict[str, Any]:
        rate, seed = self.learning_rate, self.seed
        if not isinstance(rate, Real) or not 0 <= float(rate) <= float(np.finfo(np.float32).max):
            raise RequestError(f"module.learning_rate must be a number from 0 up, such as 5e-5, not {rate!r}.")
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
            raise RequestError(f"module.seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")
        if self.dropout not in (True, False):
            raise RequestError(
                f"module.dropout must be True or False, not {self.dropout!r}. The rates are the model's."
            )
        return {LEARNING_RATE: np.float32(rate), SEED: np.int64(seed)}

    def _call(self, entry_point: str, inputs: Any) -> Any:
        """A copy of the state at each fork would slow every data loader that starts workers."""
        if os.getpid() != self._process:
            raise RequestError("The trained weights stay in the process that loaded them. Load after the fork.")
        return super()._call(entry_point, inputs)

    def _refuse(self, /, *unnamed: Any, **named: Any) -> NoReturn:
        raise RequestError(
            "This Artifact trains: call module.train_step(**batch) in Python. For answers, save its weights with "
            "module.save_pretrained(DIR), and compile those without --mode train."
        )

    __call__ = generate = predict = _predict = _run_items = _run_arrays = _refuse


def _refuse_bad_labels(specs: tuple[TensorSpec, ...], batch: dict[str, Any]) -> None:
    """Their range has a gap."""
    for spec in specs:
        if spec.name == LABELS and LABELS in batch and spec.value_range and spec.value_range[0] == IGNORED:
            labels, last = replace(spec, value_range=None).conform(batch[LABELS]), spec.value_range[1]
            if (bad := labels[(labels > last) | ((labels < 0) & (labels != IGNORED))]).size:
                raise RequestError(f"Input labels holds {bad[0]}. Expected values from 0 to {last}, or {IGNORED}.")
