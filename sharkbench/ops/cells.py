"""One step of each recurrent cell, on anything that does arithmetic."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def step(
    cell: str, given: Sequence[Any], recurrent: Sequence[Any], state: Sequence[Any], f: Mapping[str, Callable[..., Any]]
) -> list[Any]:
    """The next state. For each gate, `given` is what the input adds and `recurrent` what the hidden state does."""
    sigmoid, tanh = f["sigmoid"], f["tanh"]
    if cell == "gru":
        reset, update = (sigmoid(given[gate] + recurrent[gate]) for gate in range(2))
        new = tanh(given[2] + reset * recurrent[2])
        return [new + update * (state[0] - new)]
    sums = [one + other for one, other in zip(given, recurrent, strict=True)]
    if cell == "lstm":
        memory = sigmoid(sums[1]) * state[1] + sigmoid(sums[0]) * tanh(sums[2])
        return [sigmoid(sums[3]) * tanh(memory), memory]
    return [tanh(sums[0]) if cell == "rnn_tanh" else f["max"](sums[0], 0.0)]
