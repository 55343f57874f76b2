"""From a caller's prompts to new tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sharkbench.core.errors import RequestError
from sharkbench.core.signature import Signature
from sharkbench.runtime.generation.decoder import Decoder
from sharkbench.runtime.generation.prompts import batches, bind_prompts, steps_within
from sharkbench.runtime.generation.search import Rules, search


@dataclass(frozen=True)
class Steering:
    """What a checkpoint asks of its answers. `opening` lists, for each token before the answer, its choices."""

    opening: Sequence[Sequence[int]] = ()
    never: Sequence[int] = ()
    never_first: Sequence[int] = ()

    def adjust(self, step: int, scores: np.ndarray) -> None:
        scores[:, [*self.never, *(() if step else self.never_first)]] = -np.inf


def generate(
    decoder: Decoder,
    signature: Signature,
    given: Mapping[str, Any],
    max_new_tokens: int | None = None,
    num_beams: int | None = None,
    steering: Steering | None = None,
    emit: Callable[[np.ndarray], object] | None = None,
) -> np.ndarray:
    generation, steering = decoder.generation, steering or Steering()
    for name, value in (("max_new_tokens", max_new_tokens), ("num_beams", num_beams)):
        if value is not None and not (isinstance(value, (int, np.integer)) and value is not True and value >= 1):
            raise RequestError(f"{name} must be a whole number from 1, not {value!r}.")
    beams = num_beams or generation.num_beams
    if beams > generation.num_beams:
        raise RequestError(
            f"This Artifact's cache has rows for {generation.num_beams} of the {beams} beams. "
            f"Compile with --num-beams {beams}."
        )
    prompts = bind_prompts(signature, given)
    steps = steps_within(generation, prompts, max_new_tokens, 1 + len(steering.opening))
    rules = Rules(steps, generation.end_tokens, beams, steering.adjust)
    answers = []
    for batch, count in batches(prompts, generation.batch_size):
        logits = decoder.prefill(batch)
        for choices in map(np.array, steering.opening):
            tokens = choices[logits[:, choices].argmax(axis=1)]
            logits = decoder.decode(tokens.repeat(generation.num_beams))[:: generation.num_beams]
        answers.append(search(decoder, logits, replace(rules, emit=emit) if emit else rules)[:count])
    width = max(answer.shape[1] for answer in answers)
    return np.concatenate(
        [np.pad(each, [(0, 0), (0, width - each.shape[1])], constant_values=generation.pad_token) for each in answers]
    )
