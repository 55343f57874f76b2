"""What an engine loads to generate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.scenarios.generation.decoding.decoder import Decoder
from sharkbench.scenarios.generation.decoding.search import Rules, search

# From each row's logits to its next token, and for beams the row that it goes on from.
Teacher = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class Generator(Protocol):
    """Both methods take exactly `steps` steps."""

    def generate(self, prompt: Arrays, steps: int, tick: Callable[[], object]) -> np.ndarray:
        """Searches as the Case asks, and calls `tick` as soon as each step's logits are on the host."""

    def teacher_force(self, prompt: Arrays, steps: int, teacher: Teacher) -> None:
        """Teacher forcing: goes on with the tokens that `teacher` gives. Every beam is a row."""


@dataclass(frozen=True)
class Stepped:
    """For an engine that has no loop of its own: our searches, over its Decoder."""

    decoder: Decoder

    def generate(self, prompt: Arrays, steps: int, tick: Callable[[], object]) -> np.ndarray:
        rules = Rules(steps, beams=self.decoder.generation.num_beams, tick=tick)
        return search(self.decoder, self.decoder.prefill(prompt), rules)

    def teacher_force(self, prompt: Arrays, steps: int, teacher: Teacher) -> None:
        tokens, sources = teacher(self.decoder.prefill(prompt).repeat(self.decoder.generation.num_beams, axis=0))
        for _ in range(steps - 1):
            if sources is not None:
                self.decoder.reorder(sources)
            tokens, sources = teacher(self.decoder.decode(tokens))
