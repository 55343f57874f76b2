"""Generation for an engine that has no loop of its own: the runtime's searches, over its Decoder."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.measure.generation_check import Steer
from sharkbench.runtime.generation.decoder import Decoder
from sharkbench.runtime.generation.search import Rules, search


@dataclass(frozen=True)
class Stepped:
    decoder: Decoder

    def generate(self, prompt: Arrays, steps: int, tick: Callable[[], object]) -> np.ndarray:
        rules = Rules(steps, beams=self.decoder.generation.num_beams, tick=tick)
        return search(self.decoder, self.decoder.prefill(prompt), rules)

    def follow(self, prompt: Arrays, steps: int, steer: Steer) -> None:
        tokens, sources = steer(self.decoder.prefill(prompt).repeat(self.decoder.generation.num_beams, axis=0))
        for _ in range(steps - 1):
            if sources is not None:
                self.decoder.reorder(sources)
            tokens, sources = steer(self.decoder.decode(tokens))
