"""Checks and times a generation. One timed call is a whole generation."""

from functools import cached_property, partial

from sharkbench.core.golden import Golden
from sharkbench.measure import clock
from sharkbench.measure.check import Verdict
from sharkbench.scenarios.generation.check import check_generation
from sharkbench.scenarios.generation.generator import Generator

# A whole generation is too long to throw away, so warming up and waking take only a few steps.
WARM_UP_STEPS, WAKING_STEPS, WAKING_TOKENS = 4, 2, 2


class GenerationSession:
    def __init__(self, generator: Generator, golden: Golden) -> None:
        self._generator, self._golden, timed = generator, golden, golden.sets[0]
        self._prompt, self._steps = golden.inputs(timed), len(golden.array(timed.script["tokens"]))

    def warm_up(self) -> float:
        """The first call is reported up to its first token."""
        first_steps = partial(self._generator.generate, self._prompt, min(self._steps, WARM_UP_STEPS))
        return clock.time_steps(first_steps, 1).steps[0][0]

    def estimate(self) -> float:
        return self._checked[1]

    def check(self) -> Verdict:
        return self._checked[0]

    def time(self, calls: int) -> clock.Round:
        short = self._prompt
        if "input_ids" in short:
            short = {"input_ids": short["input_ids"][:, :WAKING_TOKENS].copy()}
            short["attention_mask"] = short["input_ids"] * 0 + 1
        self._generator.generate(short, min(self._steps, WAKING_STEPS), lambda: None)
        return clock.time_steps(partial(self._generator.generate, self._prompt, self._steps), calls)

    def request(self) -> None:
        self._generator.generate(self._prompt, self._steps, lambda: None)

    @cached_property
    def _checked(self) -> tuple[Verdict, float]:
        """The check's free run serves as the estimate, since it may take minutes."""
        return check_generation(self._generator, self._golden)
