"""The layers that keep a state of a fixed size: state-space models, linear attention and short convolutions.

Such a mixer takes a chunk one token at a time, as it does when it decodes. Transformers' code for many tokens lets
padding decay the state, and some of it starts from zeros whatever the state is.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map
from transformers import DynamicCache


@dataclass(frozen=True)
class State:
    """Where Transformers' cache holds one. `kind` is conv or recurrent, and `shape` is that of one row."""

    layer: int
    kind: str
    index: int
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"mixer{self.layer}.{self.kind}{self.index}"


Mixers = dict[nn.Module, list[State]]


class _States(DynamicCache):
    """Keeps no keys or values. `written` hears of each state that the model stores."""

    def __init__(self, config: Any, written: Callable[[int, str, int], object] = lambda *_: None) -> None:
        super().__init__(config=config)
        self._written = written

    def update(self, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return key, value

    def update_conv_state(self, conv_states: Tensor, layer_idx: int, state_idx: int = 0, **more: Any) -> Tensor:
        self._written(layer_idx, "conv", state_idx)
        return super().update_conv_state(conv_states, layer_idx, state_idx, **more)

    def update_recurrent_state(
        self, recurrent_states: Tensor, layer_idx: int, state_idx: int = 0, **more: Any
    ) -> Tensor:
        self._written(layer_idx, "recurrent", state_idx)
        return super().update_recurrent_state(recurrent_states, layer_idx, state_idx, **more)

    def read(self, layer: int, kind: str, index: int) -> Tensor:
        return getattr(self.layers[layer], f"{kind}_states")[index]

    def lend(self, state: State, value: Tensor) -> None:
        """A copy, since the model changes it in place."""
        layer: Any = self.layers[state.layer]
        getattr(layer, f"{state.kind}_states")[state.index] = value.clone()
        getattr(layer, f"is_{state.kind}_states_initialized")[state.index] = True
        layer.has_previous_state[state.index] = True
        if state.kind == "conv":
            layer.conv_kernel_size[state.index] = state.shape[-1]


def find_mixers(model: Any, forward: Callable[[DynamicCache], object]) -> Mixers:
    """The innermost modules that store a state during `forward`."""
    running: list[nn.Module] = []
    owners: dict[tuple[int, str, int], nn.Module] = {}
    held = _States(model.config, lambda *place: owners.setdefault(place, running[-1]))

    def leave(*_: Any) -> None:
        running.pop()

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda module, _: running.append(module)))
            hooks.enter_context(module.register_forward_hook(leave))
        forward(held)
    mixers: Mixers = {}
    for place, module in owners.items():
        mixers.setdefault(module, []).append(State(*place, tuple(held.read(*place).shape[1:])))
    return mixers


@contextmanager
def recurring(config: Any, mixers: Mixers, values: dict[str, Tensor], positions: Tensor) -> Iterator[DynamicCache]:
    """Gives the cache for one forward pass, which moves `values` on. Position 0 clears a row, and padding skips it."""
    held, is_fresh = _States(config), (positions == 0).any(1)
    values |= {name: _by_row(is_fresh, torch.zeros(()), value) for name, value in values.items()}

    def take(states: list[State], token: int, forward: Callable[[], Any]) -> Any:
        for state in states:
            held.lend(state, values[state.name])
        result = forward()
        for state in states:
            moved = held.read(state.layer, state.kind, state.index)
            values[state.name] = _by_row(positions[:, token] >= 0, moved, values[state.name])
        return result

    with ExitStack() as stack:
        for mixer, states in mixers.items():
            forward = partial(_token_by_token, mixer, mixer.forward, partial(take, states))
            stack.enter_context(patch.object(mixer, "forward", forward))
        yield held


def _by_row(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(condition.reshape(-1, *[1] * (other.ndim - 1)), chosen, other)


def _token_by_token(
    mixer: nn.Module,
    forward: Callable[..., Any],
    take: Callable[..., Any],
    hidden_states: Tensor,
    *args: Any,
    **named: Any,
) -> Any:
    """Its first and last projections hold most of its weights, so they still take the whole chunk at once."""
    tokens = hidden_states.split(1, 1)
    of_chunk = cache(lambda layer: type(layer).forward(layer, hidden_states))
    calls: dict[int, tuple[nn.Module, Tensor, Tensor]] = {}

    def project(layer: nn.Module, x: Tensor) -> Tensor:
        token = next((number for number, each in enumerate(tokens) if each is x), None)
        result = type(layer).forward(layer, x) if token is None else of_chunk(layer)[:, token : token + 1]
        calls[id(result)] = layer, x, result
        return result

    def joined(*results: Any) -> Any:
        if not all(id(each) in calls for each in results):
            return None if results[0] is None else torch.cat(results, 1)
        layers, inputs, _ = zip(*(calls[id(each)] for each in results), strict=True)
        return layers[0](torch.cat(inputs, 1))

    with ExitStack() as stack:
        for layer in (each for each in mixer.modules() if isinstance(each, nn.Linear)):
            stack.enter_context(patch.object(layer, "forward", partial(project, layer)))
        results = [take(number, partial(forward, token, *args, **named)) for number, token in enumerate(tokens)]
    return tree_map(joined, *results)
