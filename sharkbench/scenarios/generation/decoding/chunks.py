"""Chunked prefill: which entry points take a prompt's tokens at the least cost."""

from collections.abc import Mapping

from sharkbench.core.generation import DECODE

# Reading the weights costs a call as much as so many tokens do. A decode step costs only that.
CALL_COST = 8
MAX_DECODES = 2


def cheapest_calls(widths: Mapping[str, int], tokens: int, decodes: int) -> list[tuple[str, int]]:
    """Entry points with their widths, which add up to `tokens` or more. At most the last `decodes` are `decode`."""
    best = [(0, "")]  # For each number of tokens, the least cost and one of its calls.
    for count in range(1, tokens + 1):
        best.append(min((best[max(count - width, 0)][0] + width + CALL_COST, name) for name, width in widths.items()))
    steps = min(
        range(min(decodes, tokens, MAX_DECODES) + 1), key=lambda each: best[tokens - each][0] + each * CALL_COST
    )
    calls, left = [], tokens - steps
    while left > 0:
        name = best[left][1]
        calls.append((name, widths[name]))
        left -= widths[name]
    return calls + [(DECODE, 1)] * steps
