"""The stopping criterion for a generation config's stop strings."""

from collections.abc import Callable, Sequence

from sharkbench.scenarios.generation.decoding.config import Config

# From tokens to their text, special ones included.
Detokenize = Callable[[list[int]], str]


def ends_at_stop_string(config: Config, detokenize: Detokenize, tokens: Sequence[int]) -> bool:
    """Whether the last token completes one. It may start in the prompt, and the token may go on past it."""
    saved = config.get("stop_strings") or []
    if not (strings := [saved] if isinstance(saved, str) else saved):
        return False
    # A token holds a byte at least. One more is taken, since the first may lose its leading space.
    tail = list(tokens[-max(len(each.encode()) for each in strings) - 1 :])
    text, before = detokenize(tail), detokenize(tail[:-1])
    # What came before may end in a part of a character.
    earlier = next(count for count in range(len(before), -1, -1) if text.startswith(before[:count]))
    return any(each in text[max(earlier + 1 - len(each), 0) :] for each in strings)
