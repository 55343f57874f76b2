"""How integers of 4 to 6 bits lie in 32-bit words, so that a mask or two turns a word into four bytes.

A group of 32 channels is 8 steps of 4 channels, and takes one word for each bit. Each byte of a word serves one
channel of a step. The lowest 4 bits are one plane, and any others a second. An integer is stored plus half its range.
"""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

GROUP, STEPS, LOW_BITS = 32, 8, 4
EACH_BYTE = 0x01010101


class Plane(NamedTuple):
    """`width` bits of each integer, from bit `start` on. It takes as many words, from word `start` of its group."""

    start: int
    width: int

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1 << self.start) * EACH_BYTE


def planes_of(bits: int) -> list[Plane]:
    return [Plane(0, LOW_BITS), *[Plane(LOW_BITS, bits - LOW_BITS)] * (bits > LOW_BITS)]


def unpacked_step(word: Callable[[int], Any], bits: int, step: int) -> Any:
    """A word of four unsigned bytes, from the words of a group."""
    return reduce(operator.or_, (_shifted(word(at), shift) & mask for at, shift, mask in _places(bits, step)))


def packed_group(steps: Callable[[int], Any], bits: int) -> list[Any]:
    """The reverse, for all the steps."""
    words: list[Any] = [0] * bits
    for step in range(STEPS):
        for at, shift, mask in _places(bits, step):
            words[at] = words[at] | _shifted(steps(step) & mask, -shift)
    return words


def _places(bits: int, step: int) -> Iterator[tuple[int, int, int]]:
    for plane in planes_of(bits):
        word, bit = divmod(step * plane.width, 8)
        yield plane.start + word, bit - plane.start, plane.mask


def _shifted(word: Any, right: int) -> Any:
    return word >> right if right > 0 else word << -right if right else word
