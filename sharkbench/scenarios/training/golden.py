"""Builds a training step's Golden with PyTorch's own autograd and optimisers."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sharkbench.core.golden import FP32_BOUND, Bound, Golden, GoldenSet
from sharkbench.core.signature import Arrays
from sharkbench.core.state import RESET, SAVE, port_of
from sharkbench.core.training import ADAMW, DROPOUT_STEP, LOSS, STEP, gradient_of
from sharkbench.errors import SharkbenchError, model_fault, summarise
from sharkbench.measure.golden_sets import write_set
from sharkbench.measure.sketch import WIDTH, sketch
from sharkbench.scenarios.training import bounding
from sharkbench.scenarios.training.bounding import STEPS, earned_bound, rms
from sharkbench.scenarios.training.eager import EagerTrainer
from sharkbench.scenarios.training.workload import TrainingWorkload, step_inputs
from sharkbench.workloads.variations import Private

MORE_BATCHES, LOOSE = 4, 1e-3
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Run:
    """Sketches: of the loss and the gradients at the first step, and of the loss and the state after the last.

    `smallest` is each parameter's least gradient element at any step, zeros aside, as a share of that gradient's RMS.
    """

    first: Arrays
    last: Arrays
    smallest: dict[str, float]


def build_training_golden(folder: Path, workload: TrainingWorkload) -> None:
    """Its sets are the gradients on the timed batch and on another, the state after several steps, and dropout's."""
    builder = _Builder(folder, workload)
    timed, *others = map(builder.first_sound, workload.samples())
    others = others[-2:]
    sets = [builder.sets(STEP, [timed])[0], *builder.sets(STEP, [*others, *others][:STEPS])]
    # A ReLU on the verge of flipping loosens every bound before it, and another batch may have none.
    for batch in map(workload.drawn, range(MORE_BATCHES)):
        if (best := min(_usual_bound(each) for each in sets if not each.script)) < LOOSE:
            break
        if builder.is_sound(batch):
            sets += [each for each in builder.sets(STEP, [batch]) if _usual_bound(each) < best / 2]
    if DROPOUT_STEP in workload.signature.entry_points:
        sets += builder.sets(DROPOUT_STEP, others[-1:])
    Golden(folder, workload.reference, workload.signature, sets).save_alone()


def _usual_bound(golden_set: GoldenSet) -> float:
    return float(np.median([each.bound.whole for each in golden_set.outputs.values()]))


class _Builder:
    def __init__(self, folder: Path, workload: TrainingWorkload) -> None:
        self._folder, self._workload, self._signature, self._count = folder, workload, workload.signature, 0
        self._starts = {name: each.clone() for name, each in workload.model_state().items()}
        self._trainer = EagerTrainer(workload, self._signature, lambda: self._starts)

    def first_sound(self, alternatives: list[Arrays]) -> Arrays:
        """The last alternative is the user's own, or the only one, so the model must take it."""
        return next(filter(self.is_sound, alternatives[:-1]), alternatives[-1])

    def is_sound(self, batch: Arrays) -> bool:
        try:
            with torch.no_grad():
                return bool(self._workload.objective(*self._workload.boundary.tensors(batch)).isfinite())
        except Exception:
            log.debug("the model refuses a variation of its inputs", exc_info=True)
            return False
        finally:
            self._trainer(RESET, {})

    def sets(self, entry_point: str, batches: list[Arrays]) -> list[GoldenSet]:
        entry = self._signature.entry_points[entry_point]
        steps = [step_inputs(entry, each, self._workload.learning_rate, seed=1) for each in batches]
        reference, *nudged = (self._run(entry_point, steps, nudge) for nudge in (0, bounding.NUDGE, -bounding.NUDGE))
        for name, array in (reference.first | reference.last).items():
            if not np.isfinite(array).all():
                advice = "Use a smaller --learning-rate." if np.isfinite(reference.first.get(name, 0)).all() else ""
                raise model_fault(f"In PyTorch itself, {name} is NaN or infinite.", *filter(None, [advice]))
        bounds, noisy = self._gradient_bounds(reference.first, [each.first for each in nudged])
        sets = [self._written(entry_point, steps[:1], reference.first, bounds)]
        if len(steps) > 1:
            turning = {name for name, share in reference.smallest.items() if share < bounds[gradient_of(name)].whole}
            bounds = self._state_bounds(reference.last, [each.last for each in nudged], noisy, turning)
            sets.append(self._written(entry_point, steps, reference.last, bounds))
        return sets

    def _run(self, entry_point: str, steps: list[Arrays], nudge: float) -> _Run:
        trainer = self._trainer
        trainer(RESET, {})
        offsets = self._nudge(nudge) if nudge else {}
        noise = partial(_with_noise, torch.Generator().manual_seed(int(nudge > 0)))
        smallest: dict[str, float] = {}
        hooks = [
            each.register_hook(noise if nudge else partial(_note_smallest, smallest, name))
            for name, each in trainer.trained.items()
            if len(steps) > 1
        ]
        try:
            losses = [trainer(entry_point, steps[0])[LOSS]]
            # From the last layer back, so that the first which is wrong is the nearest to the fault.
            first = {gradient_of(name): sketch(each.numpy()) for name, each in reversed(trainer.gradients().items())}
            losses += [trainer(entry_point, each)[LOSS] for each in steps[1:]]
        except (SharkbenchError, MemoryError):
            raise
        except Exception as error:
            raise model_fault(f"In PyTorch itself, a training step fails. {summarise(error)}") from error
        for hook in hooks:
            hook.remove()
        state = trainer(SAVE, {}) if len(steps) > 1 else {}
        last = {port_of(name): sketch(state[name]) - offsets.get(name, 0) for name in self._starts if name in state}
        return _Run({LOSS: sketch(losses[0])} | first, last | {LOSS: sketch(losses[-1])}, smallest)

    def _nudge(self, size: float) -> Arrays:
        """Scales each parameter's elements by 1 plus or minus `size`. Gives the sketch of each change."""
        generator, offsets = torch.Generator().manual_seed(0), {}
        for name, parameter in self._workload.model.named_parameters():
            if parameter.is_floating_point():
                parameter.data.mul_(_signs_like(parameter, generator).mul_(size).add_(1))
                offsets[name] = sketch((parameter.data - self._starts[name]).numpy())
        return offsets

    def _gradient_bounds(self, reference: Arrays, nudged: list[Arrays]) -> tuple[dict[str, Bound], set[str]]:
        """And the parameters whose gradients are only noise."""
        names = {gradient_of(name): name for name in self._trainer.trained}
        usual = bounding.usual_size(rms(reference[key]) / self._growth(name) for key, name in names.items())
        bounds, noisy = {LOSS: _loss_bound(reference, nudged)}, set()
        for key, name in names.items():
            others = [each[key] for each in nudged]
            bounds[key] = bounding.gradient_bound(reference[key], others, usual * self._growth(name))
            noisy |= {name} if bounding.is_noise(reference[key], others) else set()
        return bounds, noisy

    def _state_bounds(
        self, reference: Arrays, nudged: list[Arrays], noisy: set[str], turning: set[str]
    ) -> dict[str, Bound]:
        """In those that are `turning`, a gradient that passes may have an element of the other sign."""
        bounds = {LOSS: _loss_bound(reference, nudged)}
        for name, start in self._starts.items():
            own = reference[port_of(name)]
            # AdamW makes a whole step of any noise: in every element of a noisy gradient, and now and then in another.
            step = self._workload.learning_rate * (self._workload.optimizer is ADAMW and name in self._trainer.trained)
            floor = 2 * STEPS * step * self._growth(name) if name in noisy else 0.0
            others, outlier = [each[port_of(name)] for each in nudged], 2 * step if name in turning else step / 2
            bounds[port_of(name)] = bounding.state_bound(own, others, sketch(start.numpy()), floor, outlier)
        return bounds

    def _growth(self, name: str) -> float:
        """The RMS of a tensor's sketch over its own."""
        return math.sqrt(max(self._starts[name].numel() / WIDTH, 1))

    def _written(self, entry_point: str, steps: list[Arrays], outputs: Arrays, bounds: dict[str, Bound]) -> GoldenSet:
        def write(inputs: Arrays, outputs: Arrays) -> GoldenSet:
            self._count += 1
            return write_set(self._folder, f"set{self._count - 1}", entry_point, inputs, outputs, bounds)

        first, *later = write(steps[0], outputs), *(write(each, {}) for each in steps[1:])
        script = {f"{call}/{name}": file for call, each in enumerate(later) for name, file in each.inputs.items()}
        return replace(first, script=script, private=any(isinstance(each, Private) for each in steps))


def _signs_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.empty(tensor.shape).uniform_(-1, 1, generator=generator).sign_()


def _with_noise(generator: torch.Generator, gradient: torch.Tensor) -> torch.Tensor:
    """A zero, as in a row that was not looked up, is exact in any engine."""
    size = bounding.GRADIENT_NUDGE * gradient.norm() / math.sqrt(max(gradient.numel(), 1))
    return _signs_like(gradient, generator).mul_(gradient != 0).mul_(size).add_(gradient)


def _note_smallest(smallest: dict[str, float], name: str, gradient: torch.Tensor) -> None:
    sizes = gradient.to_dense().abs()
    if size := float(sizes.norm()) / math.sqrt(max(sizes.numel(), 1)):
        least = float(sizes.masked_fill_(sizes == 0, math.inf).min())
        smallest[name] = min(smallest.get(name, math.inf), least / size)


def _loss_bound(reference: Arrays, nudged: list[Arrays]) -> Bound:
    """A loss near zero is a difference of far larger numbers."""
    floor = FP32_BOUND.whole * rms(reference[LOSS]) + bounding.EPSILON
    return earned_bound(reference[LOSS], [each[LOSS] for each in nudged], floor)
