"""A model's calls of attention, as Transformers' attention interface gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Attention:
    """One call of the model's. Tensors are [rows, heads, tokens, features], and hold only the new tokens.

    `window` and `softcap` are 0 where there is none. `bias` gives [1, heads, 1, keys] for a number of keys.
    """

    index: int
    query: Tensor
    key: Tensor
    value: Tensor
    is_cross: bool
    scale: float
    window: int
    softcap: float
    sinks: Tensor | None
    bias: Callable[[int], Tensor] | None

    def operands(self, key: Tensor, value: Tensor, positions: Tensor) -> tuple[Any, ...]:
        """Those of `cached_attention`, over these caches."""
        bias = self.bias(key.shape[2])[0, :, 0] if self.bias else None
        return (
            self.query.transpose(1, 2),
            key,
            value,
            positions,
            bias,
            self.sinks,
            self.scale,
            self.window,
            self.softcap,
        )


# Gives [rows, tokens, heads, features].
Attend = Callable[[Attention], Tensor]


def cache_name(call: Attention, part: str) -> str:
    return f"{'cross' if call.is_cross else 'self'}{call.index}.{part}"


class AttentionHook:
    def __init__(self, attend: Attend, positions: Tensor, has_encoder: bool) -> None:
        self._attend, self._positions, self._has_encoder, self._calls = attend, positions, has_encoder, 0
        self._bias: Callable[[int], Tensor] | None = None

    def __call__(self, module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **given: Any) -> Any:
        is_cross = self._has_encoder and not module.is_causal
        if getattr(module, "has_relative_attention_bias", False):  # The layers after it share it.
            self._bias = self._bias_of(module)
        scale = given.get("scaling")
        call = Attention(
            self._calls,
            query,
            key,
            value,
            is_cross,
            float(query.shape[-1] ** -0.5 if scale is None else scale),
            (given["sliding_window"] if "sliding_window" in given else _masked_window(module)) or 0,
            float(given.get("softcap") or 0),
            given.get("s_aux"),
            None if is_cross else self._bias,
        )
        self._calls += 1
        return self._attend(call), None

    def _bias_of(self, module: Any) -> Callable[[int], Tensor]:
        made: list[Tensor] = []

        def bias(keys: int) -> Tensor:
            if not made:
                made.append(module.compute_bias(1, keys, past_seen_tokens=self._positions[0, 0]))
            return made[0]

        return bias


def _masked_window(attention: Any) -> int | None:
    """Some models tell only their mask of the window."""
    config = getattr(attention, "config", None)
    kinds = getattr(config, "layer_types", None)
    slides = not kinds or kinds[getattr(attention, "layer_idx", None) or 0] == "sliding_attention"
    return getattr(config, "sliding_window", None) if slides else None
