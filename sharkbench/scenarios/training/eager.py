"""A training step as PyTorch's users write it, behind the same calls as a compiled one."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from torch import Tensor

from sharkbench.core.signature import Arrays, Signature
from sharkbench.core.state import RESET, SAVE
from sharkbench.core.training import (
    ADAMW,
    BETAS,
    DROPOUT_STEP,
    EPSILON,
    LEARNING_RATE,
    LOSS,
    SEED,
    SGD,
    WEIGHT_DECAY,
    gradient_of,
    moment_of,
)
from sharkbench.scenarios.training.randomness import without_dropout
from sharkbench.scenarios.training.workload import Tensors, TrainingWorkload
from sharkbench.workloads.boundary import to_arrays


class EagerTrainer:
    """`starts` gives the model's tensors for a reset, so that a timed process need not hold a copy of them."""

    def __init__(
        self,
        workload: TrainingWorkload,
        signature: Signature,
        starts: Callable[[], Tensors],
        fused: bool = False,
        compiler: Callable[[Any], Any] = lambda objective: objective,
        device: str = "cpu",
    ) -> None:
        assert signature.training
        self._workload, self._signature, self._starts = workload, signature, starts
        self._fused, self._device, self._objective = fused, device, compiler(workload.objective)
        parameters = dict(workload.model.named_parameters())
        self.trained = {name: parameters[name] for name in signature.training.trained}
        self._optimizer, self._steps = self._new_optimizer(), 0
        self._dropout_off = ExitStack()
        self._set_dropout(False)

    def __call__(self, entry_point: str, inputs: Arrays) -> Arrays:
        if entry_point == RESET:
            return self._reset()
        if entry_point == SAVE:
            return to_arrays(self._state())
        for parameter in self.trained.values():
            parameter.grad = None
        loss = self._both_passes(entry_point == DROPOUT_STEP, inputs)
        self._steps += 1
        if not self._optimizer:
            return to_arrays({LOSS: loss} | {gradient_of(name): each for name, each in self.gradients().items()})
        self._optimizer.param_groups[0]["lr"] = float(inputs[LEARNING_RATE])
        self._optimizer.step()
        return to_arrays({LOSS: loss})

    def gradients(self) -> Tensors:
        """Of the last step."""
        return {
            name: torch.zeros_like(each) if each.grad is None else each.grad.to_dense()
            for name, each in self.trained.items()
        }

    def _both_passes(self, drops: bool, inputs: Arrays) -> Tensor:
        batch = (each.to(self._device) for each in self._workload.boundary.tensors(inputs))
        if drops:
            self._set_dropout(True)
        try:
            with self._drawing(drops, inputs), torch.enable_grad():
                (loss := self._objective(*batch)).backward()
                return loss
        finally:
            if drops:
                self._set_dropout(False)

    def _drawing(self, drops: bool, inputs: Arrays) -> Any:
        if SEED not in inputs:
            return nullcontext()
        return self._workload.drawing(torch.tensor(inputs[SEED]), torch.tensor(self._steps), drops)

    def _set_dropout(self, is_on: bool) -> None:
        if is_on:
            self._dropout_off.close()
        else:
            self._dropout_off.enter_context(without_dropout(self._workload.rates))

    def _new_optimizer(self) -> torch.optim.Optimizer | None:
        parameters, fused = list(self.trained.values()), self._fused or None
        if self._workload.optimizer is ADAMW:
            return torch.optim.AdamW(parameters, betas=BETAS, eps=EPSILON, weight_decay=WEIGHT_DECAY, fused=fused)
        return torch.optim.SGD(parameters, fused=fused) if self._workload.optimizer is SGD else None

    def _reset(self) -> Arrays:
        self._optimizer, self._steps = self._new_optimizer(), 0
        starts = self._starts()
        with torch.no_grad():
            for name, tensor in self._state().items():
                tensor.copy_(starts[name])
        return {}

    def _state(self) -> Tensors:
        model = self._workload.model
        tensors = dict((*model.named_parameters(), *model.named_buffers()))
        kept = self._optimizer.state if self._optimizer else {}
        return {name: each for name, each in tensors.items() if name in self._signature.state} | {
            moment_of(moment, name): kept[each][moment]
            for moment in self._workload.optimizer.moments
            for name, each in self.trained.items()
            if each in kept
        }
