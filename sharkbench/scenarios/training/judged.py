"""Which calls a set of the Golden stands for, and where they leave each tensor that is judged."""

from dataclasses import dataclass

import numpy as np

from sharkbench.core.golden import Golden, GoldenSet
from sharkbench.core.state import port_of
from sharkbench.core.training import ADAMW, BETAS, LEARNING_RATE, LOSS, SGD, Training, gradient_of, moment_of
from sharkbench.measure.replay import Calls

# After one step of SGD at this rate, a weight is its gradient times minus that, to the last digit. With any optimiser,
# a weight that is updated before the backward pass has read it then spoils other gradients beyond doubt.
REVEALING_RATE = 2.0**60


@dataclass(frozen=True)
class Place:
    """A judged tensor is `factor` times the output or the state `name`. `subject` is what a message calls it."""

    subject: str
    name: str
    is_state: bool
    factor: float = 1.0


def places_of(training: Training, golden_set: GoldenSet) -> dict[str, Place]:
    """The gradients are read from the very step that is timed, which never stores them."""
    places = {LOSS: Place("The loss", LOSS, False)}
    for name in training.trained:
        subject = f"The gradient of {name}"
        if training.optimizer == ADAMW.name:
            places[gradient_of(name)] = Place(subject, moment_of(ADAMW.moments[0], name), True, 1 / (1 - BETAS[0]))
        elif training.optimizer == SGD.name:
            places[gradient_of(name)] = Place(subject, name, True, -1 / REVEALING_RATE)
        else:
            places[gradient_of(name)] = Place(subject, gradient_of(name), False)
    states = (name.removeprefix(port_of("")) for name in golden_set.outputs if name not in places)
    places |= {port_of(name): Place(f"After several steps, {name}", name, True) for name in states}
    return {name: places[name] for name in golden_set.outputs}


def steps_of(golden: Golden, golden_set: GoldenSet) -> Calls:
    """From the start of the state. A set of one step is for its gradients."""
    batches = [golden.inputs(golden_set), *golden.between(golden_set)]
    if len(batches) == 1 and LEARNING_RATE in batches[0]:
        batches[0][LEARNING_RATE] = np.array(REVEALING_RATE, np.float32)
    return [(golden_set.entry_point, batch) for batch in batches]
