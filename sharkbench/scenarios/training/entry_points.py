"""Traces a whole step, with PyTorch's own backward pass, into one graph that takes and gives the state."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.nn.utils.stateless import _reparametrize_module

from sharkbench.core.signature import Signature
from sharkbench.core.training import (
    ADAMW,
    BETAS,
    DROPOUT_STEP,
    EPSILON,
    LEARNING_RATE,
    SEED,
    SGD,
    STEP_COUNT,
    WEIGHT_DECAY,
    moment_of,
)
from sharkbench.errors import RequestError
from sharkbench.frontend import training_ops
from sharkbench.scenarios.training.joint_graph import Provenance, export_joint
from sharkbench.scenarios.training.workload import Tensors, TrainingWorkload, step_inputs
from sharkbench.workloads.attributes import storage_of

# Of the model's tensors, as the objective holds them.
PREFIX = "boundary.model."


class EntryPoints:
    def __init__(self, workload: TrainingWorkload) -> None:
        self._workload = workload

    @property
    def signature(self) -> Signature:
        return self._workload.signature

    @property
    def starts(self) -> Mapping[str, Tensor]:
        return self._workload.starts

    def export(self, entry_point: str, capture: str) -> ExportedProgram:
        inputs = step_inputs(self.signature.entry_points[entry_point], self._workload.example, 0, 0)
        # Only the layouts count, so the moments need no memory.
        state = (torch.empty(each.shape, dtype=each.dtype) for each in self.starts.values())
        step = partial(self._step, entry_point == DROPOUT_STEP, list(inputs), list(self.starts))
        exported = export_joint(step, self._workload.model, (*map(torch.from_numpy, inputs.values()), *state))
        self._refuse_frozen_copies(exported)
        return exported

    def _refuse_frozen_copies(self, exported: ExportedProgram) -> None:
        """One that only lags behind its weight could pass the check's few steps."""
        behaviour, state = self._workload.behaviour, self._workload.model_state()
        constants = set(map(storage_of, (exported.state_dict | exported.constants).values()))
        for name in (*behaviour.trained, *behaviour.written_buffers):
            if storage_of(state[name]) in constants:
                raise RequestError(
                    f"The model also reads {name} through a list, a view or a closure, where a compiled step would "
                    "see only its first value. Read it from its layer inside forward."
                )

    def _step(self, drops: bool, inputs: list[str], states: list[str], provenance: Provenance, *tensors: Tensor) -> Any:
        workload, behaviour = self._workload, self._workload.behaviour
        given, state = dict(zip(inputs, tensors, strict=False)), dict(zip(states, tensors[len(inputs) :], strict=True))
        count = state[STEP_COUNT] + 1
        update = self._update_for(given.get(LEARNING_RATE), count)
        held = {PREFIX + name: each for name, each in state.items() if not name.startswith(moment_of("", "")[:-1])}
        held |= {PREFIX + name: state[name].clone() for name in behaviour.written_buffers}
        trained = {PREFIX + name: state[name].detach().requires_grad_() for name in behaviour.trained}
        held |= trained
        for name, leaf in trained.items():
            for hook in (workload.objective.get_parameter(name)._backward_hooks or {}).values():
                leaf.register_hook(hook)
        batch = tuple(given[name].clone() for name in workload.boundary.input_names)
        # The backward pass may read the model's tensors too, as `checkpoint` does.
        with (
            torch.enable_grad(),
            workload.drawing(given.get(SEED, count), state[STEP_COUNT], drops),
            _reparametrize_module(workload.objective, held, tie_weights=True),
        ):
            provenance.follow(loss := workload.objective(*batch))
            found = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
        gradients = dict(zip(behaviour.trained, found, strict=True))
        after = state | {name: held[PREFIX + name].detach() for name in behaviour.written_buffers} | {STEP_COUNT: count}
        for name, gradient in gradients.items() if update else ():
            provenance.enter_update(name)
            after |= update(name, state, gradient)
        return loss.detach(), *(() if update else gradients.values()), *after.values()

    def _update_for(self, rate: Tensor | None, count: Tensor) -> Any:
        if rate is None:
            return None
        if self._workload.optimizer is SGD:
            return lambda name, state, gradient: {name: training_ops.SGD(state[name], gradient, rate.view(1), None)}
        # 1 - beta^count would lose most of its digits in fp32.
        first, second = (-torch.expm1(count.float() * math.log(beta)) for beta in BETAS)
        factors = torch.stack([1 - rate * WEIGHT_DECAY, rate / first, second.rsqrt()])

        def adamw(name: str, state: Tensors, gradient: Tensor) -> Tensors:
            names = [name, *(moment_of(moment, name) for moment in ADAMW.moments)]
            updated = training_ops.ADAMW(*map(state.get, names), gradient, factors, None, *BETAS, EPSILON)
            return dict(zip(names, updated, strict=True))

        return adamw
