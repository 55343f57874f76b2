"""Grows a program a statement at a time. An op asks it for operands that suit, so what it builds is valid."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from sharkbench.sources.fuzz.evaluation import HALVES, MAX_ELEMENTS, Rejected, Value, evaluate, value_of
from sharkbench.sources.fuzz.program import SETS, Accuracy, FuzzProgram, Leaf, Size, Statement, in_set

Types = tuple[torch.dtype, ...]
FLOATS: Types = (torch.float32, torch.float64)
INTEGERS: Types = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
NUMBERS: Types = (*FLOATS, *HALVES, *INTEGERS)
BITS: Types = (*INTEGERS, torch.bool)
ANY: Types = (*NUMBERS, torch.bool)
FP32: Types = (torch.float32,)
BOOL: Types = (torch.bool,)
# One, primes, and the neighbours of a vector's and a tile's width.
SMALL_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9)
LARGE_SIZES = (11, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 67, 97, 127, 128, 129, 257)
# The elements of an input whose op does not ask for a shape.
USUAL_ELEMENTS = 6000
SHADOWS = 2
T = TypeVar("T")


@dataclass(frozen=True)
class Domain:
    """Where an op is defined and tame: from `low` to `high`, and no nearer to zero than `gap`."""

    low: float = -math.inf
    high: float = math.inf
    gap: float = 0

    def holds(self, value: Value) -> bool:
        low, high, nearest = value.extent
        return self.low <= low and high <= self.high and nearest >= self.gap


EVERYWHERE, POSITIVE, NONZERO = Domain(), Domain(0.1), Domain(gap=0.1)


class Builder:
    """Each program has a few types and habits of its own, as in swarm testing, so that rare ones meet often."""

    def __init__(self, seed: str) -> None:
        self.rng = random.Random(seed)
        self._arrays = np.random.default_rng(self.rng.getrandbits(64))
        self.leaves: list[Leaf] = []
        self.statements: list[Statement] = []
        self._values: list[Value] = []
        self._types = [torch.float32, *self.rng.sample(ANY, self.one_of(0, 0, 1, 2, 3))]
        self._symbols = self._draw_symbols(self.one_of(0, 0, 0, 0, 0, 1, 1, 2))
        self._has_empty, self._large_share = self.chance(0.03), self.one_of(0.1, 0.3, 0.6)

    def chance(self, share: float = 0.5) -> bool:
        return self.rng.random() < share

    def one_of(self, *choices: T) -> T:
        if not choices:
            raise Rejected("There is nothing to choose from.")
        return self.rng.choice(choices)

    def between(self, low: int, high: int) -> int:
        return self.one_of(*range(low, high + 1))

    def size(self, most: int = 257, least: int = 1) -> int:
        if self._has_empty and least == 1 and self.chance(0.15):
            return 0
        sizes = LARGE_SIZES if self.chance(self._large_share) else SMALL_SIZES
        return self.one_of(*[each for each in sizes if least <= each <= most] or [least])

    def free_size(self, most: int = 257, least: int = 1) -> Size:
        """One that may be dynamic."""
        fitting = [each for each in self._symbols if min(each) >= least]
        return self.one_of(*fitting) if fitting and self.chance(0.4) else self.size(most, least)

    def shape(self, rank: int, elements: int = USUAL_ELEMENTS) -> list[Size]:
        sizes: list[Size] = []
        for _ in range(rank):
            sizes.append(self.free_size(max(elements // max(math.prod(map(largest, sizes)), 1), 1)))
        return self.rng.sample(sizes, rank)

    def axis(self, x: Value, where: Callable[[Size], bool] = lambda _: True) -> int:
        """Counted from either end."""
        return self.one_of(*(axis for axis in range(-x.rank, x.rank) if where(x.shape[axis])))

    def dtype(self, types: Types) -> torch.dtype:
        return self.one_of(*[each for each in self._types if each in types] or types[:1])

    def scalar(self, x: Value, domain: Domain = EVERYWHERE) -> float:
        """A Python number that suits a tensor's type."""
        numbers = (0.0, 1.0, -1.0, 0.5, 2.0, -1.5, 3, 0.25) if x.dtype.is_floating_point else (0, 1, 2, 3, 7, -1, -3)
        low = max(domain.low, -math.inf if x.dtype.is_signed else 0)
        return self.one_of(*(each for each in numbers if low <= each <= domain.high and abs(each) >= domain.gap))

    def tensor(
        self,
        types: Types = ANY,
        ranks: Sequence[int] = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5),
        domain: Domain = EVERYWHERE,
        where: Callable[[Value], bool] = lambda _: True,
        shape: Callable[[], Sequence[Size]] | None = None,
    ) -> Value:
        """Mostly a recent value, so that ops form chains for the compiler to fuse. Else a new input of that `shape`."""
        fits = (each for each in self._values if each.dtype in types and each.rank in ranks)
        if (fitting := [each for each in fits if domain.holds(each) and where(each)]) and self.chance(0.9):
            return fitting[-1] if self.chance(0.65) else self.one_of(*fitting)
        new = self.leaf(shape() if shape else self.shape(self.one_of(*ranks)), self.dtype(types), domain, False)
        if not where(new):
            raise Rejected("The new input does not suit.")
        return new

    def shaped(self, shape: Sequence[Size], dtype: torch.dtype, domain: Domain = EVERYWHERE) -> Value:
        """A value of just this shape and type, old or new."""
        fitting = [each for each in self._values if (each.shape, each.dtype) == (tuple(shape), dtype)]
        fitting = list(filter(domain.holds, fitting))
        return self.one_of(*fitting) if fitting and self.chance(0.6) else self.leaf(shape, dtype, domain)

    def broadcast(self, shape: Sequence[Size], dtype: torch.dtype, domain: Domain = EVERYWHERE) -> Value:
        """A value that broadcasts to this shape."""
        if self.chance(0.4):
            shape = [1 if self.chance(0.4) else size for size in shape[self.between(0, len(shape)) :]]
        try:
            return self.shaped(shape, dtype, domain)
        except Rejected:
            return self.shaped([size if self._can_be_given(size) else 1 for size in shape], dtype, domain)

    def weight(self, *shape: Size, fan_in: int = 1, domain: Domain = EVERYWHERE) -> Value:
        """Scaled so that a sum of `fan_in` products stays near 1. Some are exact in 16 bits, and some are inputs."""
        arrays = self._draw(shape, torch.float32, domain, is_plain=True)
        scaled = [torch.from_numpy(each) / math.sqrt(max(fan_in, 1)) for each in arrays]
        narrow = self.one_of(*HALVES) if self.chance(0.15) else torch.float32
        return self.given([each.to(narrow).float().numpy() for each in scaled], self.chance(0.85))

    def leaf(
        self, shape: Sequence[Size], dtype: torch.dtype, domain: Domain = EVERYWHERE, is_weight: bool | None = None
    ) -> Value:
        leaf = self.given(self._draw(shape, dtype, domain), self.chance(0.3) if is_weight is None else is_weight)
        if leaf.dtype != dtype:  # Floats go in as fp32.
            return self.emit("to", f"{{0}}.to({dtype})", leaf)
        if not leaf.is_empty and not self.leaves[-1].is_weight:
            self._values.append(leaf)
        return leaf

    def indices(self, shape: Sequence[Size], size: Size, may_wrap: bool = False, unique_along: int = 0) -> Value:
        """Into an axis of this `size`. With `unique_along`, which counts from the end, none repeats on that axis."""
        self._require_givable(shape)
        is_weight = self.chance(0.3) and all(isinstance(each, int) for each in shape)

        def of_set(number: int) -> np.ndarray:
            sizes, count = [in_set(each, number) for each in shape], least(size) if is_weight else in_set(size, number)
            if count < (max(sizes[unique_along], 1) if unique_along else 1):
                raise Rejected("The axis is too short.")
            if not unique_along:
                return np.asarray(self._arrays.integers(-count * may_wrap, count, sizes))
            length, sizes[unique_along] = sizes[unique_along], count
            return self._arrays.random(sizes).argsort(unique_along).take(range(length), unique_along)

        return self.given([of_set(number) for number in range(SETS)], is_weight)

    def given(self, arrays: Sequence[np.ndarray], is_weight: bool) -> Value:
        is_weight = is_weight and len({each.shape for each in arrays}) == 1
        copies = tuple(np.array(each, order="C") for each in arrays)
        name = f"{'w' if is_weight else 'x'}{len(self.leaves)}"
        self.leaves.append(Leaf(name, copies[:1] * SETS if is_weight else copies, is_weight))
        return value_of(self.leaves[-1])

    def emit(self, op: str, code: str, *operands: Value, accuracy: Accuracy = "exact") -> Value:
        plain = Statement(f"v{len(self.statements)}", op, code, tuple(each.name for each in operands), accuracy)
        statement, value = evaluate(plain, operands, SHADOWS)
        self.statements.append(statement)
        self._values.append(value)
        return value

    def preview(self, code: str, *operands: Value) -> Value:
        """What an exact statement would give."""
        plain = Statement("", "", code, (), "exact")
        return evaluate(plain, [Value(each.name, each.tensors) for each in operands], 0)[1]

    def finish(self) -> FuzzProgram:
        """Its outputs are what nothing reads, and now and then a value that a fusion would like to drop."""
        read = {name for each in self.statements for name in each.operands}
        outputs = tuple(each.name for each in self.statements if each.name not in read or self.chance(0.07))
        return FuzzProgram(tuple(self.leaves), tuple(self.statements), outputs).pruned()

    def _draw_symbols(self, count: int) -> list[tuple[int, ...]]:
        timed = self.rng.sample((3, 5, 6, 7, 10, 13, 17), count)
        return [(size, size, self.between(1, size - 1), size + self.one_of(1, 2, 11, 20)) for size in timed]

    def _can_be_given(self, size: Size) -> bool:
        return isinstance(size, int) or size in self._symbols

    def _require_givable(self, shape: Sequence[Size]) -> None:
        if not all(map(self._can_be_given, shape)) or math.prod(map(largest, shape)) > MAX_ELEMENTS:
            raise Rejected("No input can have this shape.")

    def _draw(
        self, shape: Sequence[Size], dtype: torch.dtype, domain: Domain, is_plain: bool = False
    ) -> list[np.ndarray]:
        """Quarters are exact in every float type, and have ties, zeros and halves. Integers may fill their type."""
        self._require_givable(shape)
        shapes = [[in_set(size, number) for size in shape] for number in range(SETS)]
        if dtype == torch.bool:
            return [np.asarray(self._arrays.random(each) < 0.5) for each in shapes]
        if dtype.is_floating_point:
            step = 0.25 if dtype in HALVES or (not is_plain and self.chance(0.2)) else 0
            reach = 1.7 if is_plain else self.one_of(2.0, 2.0, 4.0, 12.0)
            low, high, stored = max(domain.low, -reach), min(domain.high, reach), torch.float32
        else:
            step, reach = 1, self.one_of(3, 9, 9, 200, 2**40)
            limits = torch.iinfo(dtype)
            low, high, stored = max(domain.low, -reach, limits.min + 1), min(domain.high, reach, limits.max), dtype

        if step and math.ceil(low / step) > high / step:
            raise Rejected("The type has no value in this domain.")

        def one(sizes: list[int]) -> np.ndarray:
            if step:
                drawn = (
                    self._arrays.integers(math.ceil(low / step), math.floor(high / step), sizes, endpoint=True) * step
                )
            else:
                drawn = self._arrays.uniform(low, high, sizes)
            return (
                torch.from_numpy(np.where(abs(drawn) < domain.gap, min(1, math.floor(high)) or -1, drawn))
                .to(stored)
                .numpy()
            )

        return list(map(one, shapes))


def least(size: Size) -> int:
    return size if isinstance(size, int) else min(size)


def largest(size: Size) -> int:
    return size if isinstance(size, int) else max(size)


def is_fixed(size: Size) -> bool:
    return isinstance(size, int)


def fixed(size: Size) -> int:
    if not isinstance(size, int):
        raise Rejected("The axis is dynamic.")
    return size


def accuracy_of(*operands: Value) -> Accuracy:
    """Of arithmetic."""
    return "rounded" if any(each.dtype.is_floating_point for each in operands) else "exact"
