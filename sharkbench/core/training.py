"""What a Signature says of a training step, and the names of its entry points, inputs and state."""

from dataclasses import dataclass, field
from typing import Any

from sharkbench.files.documents import Stored

# A model that has dropout gets the second entry point too.
STEP, DROPOUT_STEP = "train_step", "train_step_with_dropout"
# A module may have this function, which takes a buffer for its steps to work in.
USE_SCRATCH = "use_scratch"
LOSS, LABELS = "loss", "labels"
# A step takes these after the batch. No parameter of a Python function can have such a name.
LEARNING_RATE, SEED = "optimizer.learning_rate", "random.seed"
STEP_COUNT = "optimizer.step"
# PyTorch's defaults for AdamW.
BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.999), 1e-8, 0.01


@dataclass(frozen=True)
class Optimizer:
    """`moments` are its states for each parameter, by PyTorch's names."""

    name: str
    default_learning_rate: float
    moments: tuple[str, ...] = ()


ADAMW, SGD, GRADIENTS_ONLY = (
    Optimizer("adamw", 5e-5, ("exp_avg", "exp_avg_sq")),
    Optimizer("sgd", 1e-3),
    Optimizer("none", 0.0),
)
OPTIMIZERS = {each.name: each for each in (SGD, ADAMW, GRADIENTS_ONLY)}


def moment_of(moment: str, parameter: str) -> str:
    return f"optimizer.{moment}.{parameter}"


def gradient_of(parameter: str) -> str:
    return f"gradient.{parameter}"


@dataclass(frozen=True)
class Training(Stored):
    """`trained` names the parameters that get a gradient, in the model's order.

    `checkpoint` has the state that each key of a saved checkpoint comes from, and `config` is Transformers'.
    """

    optimizer: str
    learning_rate: float
    trained: tuple[str, ...]
    checkpoint: dict[str, str]
    config: dict[str, Any] = field(default_factory=dict)
