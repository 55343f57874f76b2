"""The Workload of a generation task. Each engine makes entry points from it that suit its own cache."""

from dataclasses import dataclass, field
from typing import Any

import torch

from sharkbench.core.generation import Generation
from sharkbench.core.signature import Arrays, TensorSpec


@dataclass
class GenerationWorkload:
    """`samples` are prompts, each with the steps to take. The first is timed, and `specs` describes it.

    The first `given` of them are the user's, and the rest are generated. `other_widths` are the lengths at which an
    encoder runs besides that of `specs`, and each has a sample.
    """

    model: Any
    generation: Generation
    specs: tuple[TensorSpec, ...]
    samples: list[tuple[Arrays, int]]
    notes: list[str] = field(default_factory=list)
    given: int = 0
    other_widths: tuple[int, ...] = ()

    def tensors(self) -> dict[str, torch.Tensor]:
        return {**dict(self.model.named_parameters()), **dict(self.model.named_buffers())}
