"""LSTM, GRU and RNN. Those that PyTorch has are its layers, which have a kernel. Others are a scan over their cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from sharkbench.translation.ops.slices import reverse_sequence
from sharkbench.translation.regions import scan
from sharkbench.translation.table import function_for, op
from sharkbench.translation.values import Value, as_tensor, is_known

USUAL = {"lstm": ["Sigmoid", "Tanh", "Tanh"], "gru": ["Sigmoid", "Tanh"], "rnn": ["Tanh"]}
# For each of PyTorch's gates, its place in ONNX.
GATE_ORDER = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2), "rnn": (0,)}
OWN_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: torch.tanh(x * beta) * alpha,
}


@dataclass(frozen=True)
class _Layer:
    cell: str
    hidden_size: int = 0
    direction: str = "forward"
    layout: int = 0
    activations: list[str] | None = None
    activation_alpha: list[float] | None = None
    activation_beta: list[float] | None = None
    clip: float | None = None
    input_forget: int = 0
    linear_before_reset: int = 0
    rounded: Callable[[Tensor], Tensor] | None = None  # What a quantised LSTM does to each matmul's input.

    def run(self, x: Tensor, weights: list[Any], lengths: Value, starts: list[Any]) -> tuple[Tensor, ...]:
        """`weights` are W, R, B and P."""
        x, starts = (
            (x.transpose(0, 1), [each if each is None else each.transpose(0, 1) for each in starts])
            if self.layout
            else (x, starts)
        )
        directions, _, hidden = weights[1].shape
        starts = [x.new_zeros(directions, x.shape[1], hidden) if each is None else each for each in starts]
        if (
            lengths is not None
            and is_known(lengths)
            and all(statically_known_true(each == x.shape[0]) for each in lengths.items)
        ):
            lengths = None
        if lengths is None and weights[3] is None and self._is_pytorchs():
            states, *ends = self._as_pytorch(x, weights, starts)
        else:
            both = [self._one_direction(way, x, weights, as_tensor(lengths), starts) for way in range(directions)]
            states, *ends = (torch.stack(each, int(not place)) for place, each in enumerate(zip(*both, strict=True)))
        return (states.movedim(2, 0), *(each.transpose(0, 1) for each in ends)) if self.layout else (states, *ends)

    def _is_pytorchs(self) -> bool:
        names = [each.lower() for each in self.activations or USUAL[self.cell]]
        usual = [each.lower() for each in USUAL[self.cell]]
        is_usual = names in (usual, usual * 2) or (self.cell == "rnn" and set(names) == {"relu"})
        return (
            is_usual
            and not (self.clip or self.input_forget or self.rounded)
            and (self.cell != "gru" or bool(self.linear_before_reset))
        )

    def _as_pytorch(self, x: Tensor, weights: list[Any], starts: list[Tensor]) -> list[Tensor]:
        def reordered(rows: Tensor) -> Tensor:
            gates = rows.chunk(len(GATE_ORDER[self.cell]))
            return torch.cat([gates[place] for place in GATE_ORDER[self.cell]])

        first, second, bias, _ = weights
        directions, is_reversed = first.shape[0], self.direction == "reverse"
        own = [(first[way], second[way], *(() if bias is None else bias[way].chunk(2))) for way in range(directions)]
        name = f"rnn_{(self.activations or ['tanh'])[0].lower()}" if self.cell == "rnn" else self.cell
        states, *ends = getattr(torch, name)(
            x.flip(0) if is_reversed else x,
            starts if self.cell == "lstm" else starts[0],
            [reordered(each) for way in own for each in way],
            *(bias is not None, 1, 0.0, False, directions == 2, False),
        )
        return [(states.flip(0) if is_reversed else states).unflatten(2, (directions, -1)).transpose(1, 2), *ends]

    def _one_direction(
        self, way: int, x: Tensor, weights: list[Any], lengths: Any, starts: list[Tensor]
    ) -> list[Tensor]:
        own: list[Any] = [each if each is None else each[way] for each in weights]
        first, second, bias, peepholes = own
        own_bias, recurrent_bias = (x.new_zeros(2 * first.shape[0]) if bias is None else bias).chunk(2)
        lengths = torch.full((x.shape[1],), x.shape[0]) if lengths is None else lengths.long()
        turned = partial(reverse_sequence, lengths=lengths) if way or self.direction == "reverse" else lambda each: each
        functions = self._functions()[way * len(USUAL[self.cell]) :]

        def step(captured: list[Any], *values: Tensor) -> list[Tensor]:
            *state, given, is_real = values
            following = getattr(self, f"_{self.cell}")(functions, given, *captured, *state)
            kept = [torch.where(is_real, new, old) for new, old in zip(following, state, strict=True)]
            return [*kept, torch.where(is_real, following[0], 0)]

        xs = [self._operand(turned(x)) @ first.T + own_bias, (torch.arange(x.shape[0])[:, None] < lengths)[..., None]]
        *ends, states = scan(step, [second, recurrent_bias, peepholes], [each[way] for each in starts], xs)
        return [turned(states), *(torch.where(lengths[:, None] > 0, each, 0) for each in ends)]

    def _functions(self) -> list[Callable[[Tensor], Tensor]]:
        """Each that has an alpha or a beta takes the next one."""
        left, found = {"alpha": list(self.activation_alpha or ()), "beta": list(self.activation_beta or ())}, []
        for name in self.activations or USUAL[self.cell] * 2:
            function: Any = OWN_ACTIVATIONS.get(name) or function_for("", name[0].upper() + name[1:], 1)
            own = {
                key: values.pop(0) for key, values in left.items() if values and key in signature(function).parameters
            }
            found.append(partial(function, **own))
        return found  # type: ignore[return-value]

    def _operand(self, x: Tensor) -> Tensor:
        return self.rounded(x) if self.rounded else x

    def _clipped(self, x: Tensor) -> Tensor:
        return x.clamp(-self.clip, self.clip) if self.clip else x

    def _rnn(self, f: list[Any], given: Tensor, weight: Tensor, bias: Tensor, _: None, hidden: Tensor) -> list[Tensor]:
        return [f[0](self._clipped(given + hidden @ weight.T + bias))]

    def _gru(self, f: list[Any], given: Tensor, weight: Tensor, bias: Tensor, _: None, hidden: Tensor) -> list[Tensor]:
        split = 2 * hidden.shape[1]
        update, reset = f[0](self._clipped(given[:, :split] + hidden @ weight[:split].T + bias[:split])).chunk(2, 1)
        recurrent = (hidden if self.linear_before_reset else hidden * reset) @ weight[split:].T + bias[split:]
        new = f[1](self._clipped(given[:, split:] + (recurrent * reset if self.linear_before_reset else recurrent)))
        return [(1 - update) * new + update * hidden]

    def _lstm(
        self, f: list[Any], given: Tensor, weight: Tensor, bias: Tensor, peepholes: Any, hidden: Tensor, cell: Tensor
    ) -> list[Tensor]:
        admit, emit, keep, new = (given + self._operand(hidden) @ weight.T + bias).chunk(4, 1)
        peep = (0, 0, 0) if peepholes is None else peepholes.chunk(3)
        admit = f[0](self._clipped(admit + peep[0] * cell))
        keep = 1 - admit if self.input_forget else f[0](self._clipped(keep + peep[2] * cell))
        cell = keep * cell + admit * f[1](self._clipped(new))
        return [f[0](self._clipped(emit + peep[1] * cell)) * f[2](cell), cell]


@op("LSTM")
def lstm(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Value = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    return _Layer("lstm", **settings).run(x, [weight, recurrent, bias, peepholes], lengths, [hidden, cell])


def _register(name: str) -> None:
    @op(name)
    def layer(
        x: Tensor,
        weight: Tensor,
        recurrent: Tensor,
        bias: Tensor | None = None,
        lengths: Value = None,
        hidden: Tensor | None = None,
        **settings: Any,
    ) -> tuple[Tensor, ...]:
        return _Layer(name.lower(), **settings).run(x, [weight, recurrent, bias, None], lengths, [hidden])


_register("GRU")
_register("RNN")
