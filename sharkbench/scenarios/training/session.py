"""Checks and times a training step. Timed steps follow each other on one batch, with dropout off."""

from dataclasses import dataclass

from sharkbench.core.golden import Golden
from sharkbench.core.signature import Call
from sharkbench.measure import clock
from sharkbench.measure.check import Verdict
from sharkbench.scenarios.training.check import check


@dataclass(frozen=True)
class Trainer:
    """What an engine loads. A rival draws its own dropout, which no reference could repeat."""

    call: Call
    has_seeded_dropout: bool = False


class TrainingSession:
    def __init__(self, trainer: Trainer, golden: Golden) -> None:
        self._trainer, self._golden = trainer, golden
        self._timed = golden.sets[0].entry_point, golden.inputs(golden.sets[0])

    def warm_up(self) -> float:
        return clock.time_call(self._step)

    def estimate(self) -> float:
        """PyTorch makes its optimiser's state in the first step."""
        self.warm_up()
        return clock.time_call(self._step)

    def check(self) -> Verdict:
        return check(self._trainer.call, self._golden, self._trainer.has_seeded_dropout)

    def time(self, calls: int) -> clock.Round:
        return clock.time_round(self._step, calls)

    def request(self) -> None:
        self._step()

    def _step(self) -> object:
        return self._trainer.call(*self._timed)
