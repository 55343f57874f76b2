"""What a chat has left in a KV cache, and how the next token's logits are got from it.

A prefill gives the same bits however its tokens are cut into chunks, but a decode step rounds otherwise. So a prompt
always goes through prefills and its answer through steps, and a call that is repeated gives the same logits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Prefix:
    """The first `prefilled` of its `tokens` owe nothing to a decode step. `owner` is the answer that it ends with."""

    tokens: list[int]
    prefilled: int
    owner: object


NOTHING = Prefix([], 0, None)


def reusable_prefix(cached: list[int], tokens: list[int], is_recurrent: bool) -> int:
    """How many of `tokens` need not go in again. The last always does, for its logits."""
    if len(cached) < len(tokens) and tokens[: len(cached)] == cached:
        return len(cached)
    if is_recurrent:
        return 0
    most = min(len(cached), len(tokens) - 1)
    return int(np.flatnonzero(np.not_equal(cached[:most], tokens[:most])).min(initial=most))


def next_logits(
    decoder: Any, held: Prefix, owner: object, tokens: list[int], prompt: int, is_exact: bool
) -> tuple[np.ndarray, Prefix]:
    """After `tokens`, of which so many are the `prompt`. If `is_exact`, no earlier call can change a bit of them."""
    done, prefilled = len(held.tokens), held.prefilled
    if held.owner is not owner:
        cached = reusable_prefix(held.tokens, tokens[:prompt], decoder.generation.is_recurrent)
        if is_exact and cached > prefilled:
            cached = 0 if decoder.generation.is_recurrent else prefilled
        logits = decoder.extend(tokens[:prompt], cached)
        done, prefilled = prompt, prompt if cached <= prefilled else prefilled
    for position in range(done, len(tokens)):
        logits = decoder.append(tokens[position], position)
    return logits, Prefix(tokens, prefilled, owner)
