"""The Workload of a training step: a model in training mode, its loss, and batches with labels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD, Arrays, EntryPoint, Signature, TensorSpec
from sharkbench.core.training import (
    DROPOUT_STEP,
    GRADIENTS_ONLY,
    LABELS,
    LEARNING_RATE,
    LOSS,
    OPTIMIZERS,
    SEED,
    STEP,
    STEP_COUNT,
    Training,
    gradient_of,
    moment_of,
)
from sharkbench.errors import RequestError, SharkbenchError, model_fault, summarise
from sharkbench.scenarios.training.autograd import trained_by
from sharkbench.scenarios.training.labels import draw_labels, labels_spec
from sharkbench.scenarios.training.randomness import Rate, SeededDraws, dropout_rates, without_dropout
from sharkbench.workloads.attributes import restoring_attributes
from sharkbench.workloads.boundary import Boundary
from sharkbench.workloads.state import KEEP_IN_BUFFER
from sharkbench.workloads.workload import DRAWN_SEED, Samples, Workload

Tensors = dict[str, Tensor]


class Objective(nn.Module):
    """Gives the loss of a batch."""

    def __init__(self, boundary: Boundary) -> None:
        super().__init__()
        self.boundary = boundary

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs = self.boundary.named_outputs(*inputs)
        loss = outputs[LOSS] if LOSS in outputs else next(iter(outputs.values()))
        if loss.numel() != 1 or not loss.is_floating_point():
            raise RequestError(
                f"--mode train needs a loss, and the module gives {', '.join(outputs)}, of which the first is "
                f"{str(loss.dtype).removeprefix('torch.')}{list(loss.shape)}. Take the labels as an input, and return "
                'one float: alone, first in a tuple, or under "loss" in a dict.'
            )
        return loss.reshape(())


@dataclass(frozen=True)
class Behaviour:
    """What one step shows of a model. It `draws` random numbers even with dropout off, and `drops` with it on."""

    trained: tuple[str, ...]
    written_buffers: tuple[str, ...]
    draws: bool
    drops: bool


class TrainingWorkload:
    def __init__(self, forward: Workload, case: Case) -> None:
        self._forward, self._task, self.notes = forward, case.task, list(forward.notes)
        self._entry = entry = forward.entries[FORWARD]
        self.reference, self.optimizer = forward.reference, OPTIMIZERS[case.optimizer]
        given_rate = case.learning_rate
        self.learning_rate = self.optimizer.default_learning_rate if given_rate is None else given_rate
        # The labels of a task are drawn here, unless --inputs has them.
        self._adds_labels = bool(case.task) and LABELS not in entry.example
        self.boundary = entry.boundary.with_input(LABELS) if self._adds_labels else entry.boundary
        self.model: nn.Module = self.boundary.model
        self.objective = Objective(self.boundary)
        if others := set(entry.boundary.state.names) - dict(self.model.named_buffers()).keys():
            raise RequestError(f"A call changes {min(others)}, which a training step cannot carry. {KEEP_IN_BUFFER}")
        self.objective.train()

    def tensors(self) -> Tensors:
        return self._forward.tensors()

    @cached_property
    def batch_specs(self) -> tuple[TensorSpec, ...]:
        self.objective.eval()
        try:
            forward = self._entry.entry_point
        finally:
            self.objective.train()
        if not self._task:
            return forward.inputs
        if not (logits := next((each for each in forward.outputs if each.name == "logits"), None)):
            raise RequestError(
                f"{type(self.model).__name__} gives no logits and no loss. Return one from a module around it, "
                "in FILE.py:FUNCTION."
            )
        labels = labels_spec(self._task, getattr(self.model, "config", None), self._entry.example, logits.shape[-1])
        if self._adds_labels:
            return *forward.inputs, labels
        return tuple(
            replace(each, value_range=labels.value_range) if each.name == LABELS else each for each in forward.inputs
        )

    @cached_property
    def example(self) -> Arrays:
        return self._labelled(self._entry.example, 0)

    def samples(self) -> Samples:
        _ = self.batch_specs
        return [[self._labelled(each, seed) for each in own] for seed, own in enumerate(self._entry.samples(), 1)]

    def drawn(self, number: int) -> Arrays:
        """One more batch, which shows nothing of the user's."""
        return self._labelled(self._entry.drawn(number), DRAWN_SEED + number)

    @cached_property
    def rates(self) -> list[Rate]:
        inputs = self.boundary.tensors(self.example)

        def run() -> Tensor:
            with self._trial(), torch.no_grad():
                return self.objective(*map(torch.clone, inputs))

        return dropout_rates(self.model, run)

    @contextmanager
    def drawing(self, seed: Tensor, step: Tensor, drops: bool) -> Iterator[SeededDraws]:
        """For one step. Its backward pass may run layers again."""
        with without_dropout([] if drops else self.rates), SeededDraws(self.model, seed, step, drops) as draws:
            yield draws

    @cached_property
    def behaviour(self) -> Behaviour:
        inputs, zero = self.boundary.tensors(self.example), torch.zeros((), dtype=torch.int64)
        has_rates = bool(self.rates)
        with self._trial() as before, torch.enable_grad():
            with self.drawing(zero, zero, drops=False) as off:
                loss = self.objective(*inputs)
                after = dict(self.model.named_buffers())
                written = [name for name, each in before.items() if not torch.equal(each, after[name])]
                trained = trained_by(loss, self.model)
            if has_rates := has_rates or off.count > 0:
                with torch.no_grad(), self.drawing(zero, zero, drops=True) as on:
                    self.objective(*inputs)
        return Behaviour(trained, tuple(written), off.count > 0, has_rates and on.count > 0)

    @contextmanager
    def _trial(self) -> Iterator[Tensors]:
        """Gives the buffers as they were, and puts them back afterwards."""
        before = {name: each.clone() for name, each in self.model.named_buffers()}
        try:
            with restoring_attributes(self.model):
                yield before
        except (SharkbenchError, MemoryError):
            raise
        except Exception as error:
            raise model_fault(f"In PyTorch itself, the model fails in training mode. {summarise(error)}") from error
        finally:
            for name, each in self.model.named_buffers():
                each.copy_(before[name])

    def model_state(self) -> Tensors:
        """All that a checkpoint holds or a step writes, as the model has it now. A tied tensor stands once."""
        kept = {*self.model.state_dict(), *self.behaviour.written_buffers}
        tensors = (*self.model.named_parameters(), *self.model.named_buffers())
        return {name: each.detach() for name, each in tensors if name in kept}

    @property
    def starts(self) -> Tensors:
        own, zero = self.model_state(), torch.zeros(())
        moments = {
            moment_of(moment, name): zero.expand(own[name].shape)
            for moment in self.optimizer.moments
            for name in self.behaviour.trained
        }
        return own | moments | {STEP_COUNT: torch.zeros((), dtype=torch.int64)}

    @cached_property
    def signature(self) -> Signature:
        starts, behaviour, is_updated = self.starts, self.behaviour, self.optimizer is not GRADIENTS_ONLY
        inputs = (*self.batch_specs, *[TensorSpec(LEARNING_RATE, "float32", ())] * is_updated)
        seeded = (*inputs, TensorSpec(SEED, "int64", ()))
        gradients = [TensorSpec(gradient_of(name), "float32", tuple(starts[name].shape)) for name in behaviour.trained]
        outputs = (TensorSpec(LOSS, "float32", ()), *gradients * (not is_updated))
        entry_points = {STEP: EntryPoint(seeded if behaviour.draws else inputs, outputs)}
        entry_points |= {DROPOUT_STEP: EntryPoint(seeded, outputs)} if behaviour.drops else {}
        types = {name: str(each.dtype).removeprefix("torch.") for name, each in starts.items()}
        return Signature(
            entry_points,
            {name: tuple(each.shape) for name, each in starts.items()},
            processing=self._forward.processing,
            state_types={name: each for name, each in types.items() if each != "float32"},
            training=Training(
                self.optimizer.name, self.learning_rate, behaviour.trained, self._checkpoint(), self._config()
            ),
        )

    def _labelled(self, inputs: Arrays, seed: int) -> Arrays:
        if not (self._task and self._adds_labels):
            return inputs
        return type(inputs)(inputs | {LABELS: draw_labels(self._task, self.batch_specs[-1], inputs, seed)})

    def _checkpoint(self) -> dict[str, str]:
        """Transformers ties its weights again as it loads them. Any other module wants each of its keys."""
        state = self.model_state()
        tensors = dict((*self.model.named_parameters(), *self.model.named_buffers()))
        names = {id(tensors[name]): name for name in state}
        keys = {
            key: names[id(each)] for key, each in self.model.state_dict(keep_vars=True).items() if id(each) in names
        }
        if self._config():
            return {key: name for key, name in keys.items() if key == name}
        return {key.removeprefix(getattr(self.model, "checkpoint_prefix", "")): name for key, name in keys.items()}

    def _config(self) -> dict[str, Any]:
        config: Any = getattr(self.model, "config", None)
        if not (hasattr(self.model, "save_pretrained") and hasattr(config, "to_json_string")):
            return {}
        saved = json.loads(config.to_json_string()) | {"architectures": [type(self.model).__name__], "dtype": "float32"}
        # A forward pass switches the cache off, and the weights are no longer quantised.
        return {
            key: each for key, each in saved.items() if key not in ("_name_or_path", "use_cache", "quantization_config")
        }


def step_inputs(entry: EntryPoint, batch: Arrays, learning_rate: float, seed: int) -> Arrays:
    settings: Arrays = {LEARNING_RATE: np.array(learning_rate, np.float32), SEED: np.array(seed, np.int64)}
    return type(batch)({spec.name: (batch | settings)[spec.name] for spec in entry.inputs})
