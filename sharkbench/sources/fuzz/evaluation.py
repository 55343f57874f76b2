"""Runs statements in PyTorch, and rejects one on which a right compiler could disagree with it.

Beside the plain run go shadow runs, as in Monte Carlo arithmetic: each inexact op adds noise to them, of about ten
times the worst honest error. A result that they move far is ill-conditioned, whether by cancellation, by a pole or by
a near tie.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sharkbench.core.golden import FP32_BOUND, Bound
from sharkbench.measure.distance import distance
from sharkbench.sources.fuzz.program import NOISE, SETS, FuzzProgram, Leaf, Size, Statement, size_of

# A polynomial's error is absolute, and a tenth of the noise where its result is near zero.
ABSOLUTE_SHARE = 0.1
# The noise may move a result by so many times the check's bound.
STEADY = 3
MAX_ELEMENTS, MAX_RANK, MAX_FLOAT, MIN_FLOAT, MAX_INTEGER = 250_000, 6, 1e5, 1e-4, 2**50
HALVES = (torch.float16, torch.bfloat16)
SCOPE = {"torch": torch, "F": torch.nn.functional}


class Rejected(Exception):
    """The op does not suit these operands, or its result could not be judged."""


@dataclass(frozen=True)
class Value:
    """`tensors` has one for each set, and so has each of the `shadows`. A value that is exact has no shadows."""

    name: str
    tensors: Sequence[Tensor]
    shadows: Sequence[Sequence[Tensor]] = ()

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(size_of, zip(*(tuple(each.shape) for each in self.tensors), strict=True)))

    @property
    def rank(self) -> int:
        return self.tensors[0].ndim

    @property
    def dtype(self) -> torch.dtype:
        return self.tensors[0].dtype

    @property
    def is_empty(self) -> bool:
        return any(not each.numel() for each in self.tensors)

    @cached_property
    def extent(self) -> tuple[float, float, float]:
        """Its least and its greatest element, and how near to zero any comes."""
        values = torch.cat([each.reshape(-1).double() for each in self.tensors])
        return (values.min().item(), values.max().item(), values.abs().min().item()) if len(values) else (1, 1, 1)


def value_of(leaf: Leaf) -> Value:
    return Value(leaf.name, [torch.from_numpy(each) for each in leaf.arrays])


def evaluate(
    statement: Statement, operands: Sequence[Value], shadows: int, coarseness: float = 1
) -> tuple[Statement, Value]:
    """Gives the statement with its traits, and its result. `shadows` is even, since they come in opposite pairs.

    A lower precision has more noise, and is allowed more error, both by its `coarseness`.
    """
    code = compile(statement.line([f"a{n}" for n in range(len(operands))], "y"), "statement", "exec")

    def run(tensors: Sequence[Tensor]) -> Tensor:
        scope = {f"a{n}": each for n, each in enumerate(tensors)}
        try:
            exec(code, SCOPE | scope, scope)
        except Exception as error:
            raise Rejected(f"PyTorch refuses it: {error}") from error
        return scope["y"]

    given = [[each.tensors[number] for each in operands] for number in range(SETS)]
    result = Value(statement.name, list(map(run, given)))
    _require_ordinary(result)
    if any(each.dtype in HALVES or _is_short_signed(each.dtype) for each in (*operands, result)):
        _require_wide_enough(statement, operands, result)
    if statement.accuracy != "exact" or any(each.shadows for each in operands):

        def shadow(index: int, number: int) -> Tensor:
            noise = _Noise(statement, index, number, NOISE * coarseness)
            tensors = [(each.shadows[index] if each.shadows else each.tensors)[number] for each in operands]
            moved = noise.on_result(run(list(map(noise.on_operand, tensors))))
            return _steady(moved, result.tensors[number], coarseness)

        found = [[shadow(index, number) for number in range(SETS)] for index in range(shadows)]
        result = replace(result, shadows=found if result.dtype.is_floating_point else ())
    return replace(statement, traits=_traits([*operands, result])), result


def evaluated(program: FuzzProgram, shadows: int, coarseness: float = 1) -> tuple[FuzzProgram, dict[str, Value]]:
    """With each statement's traits brought up to date, and every value by its name."""
    values, statements = {each.name: value_of(each) for each in program.leaves}, []
    for each in program.statements:
        statement, values[each.name] = evaluate(each, [values[name] for name in each.operands], shadows, coarseness)
        statements.append(statement)
    return replace(program, statements=tuple(statements)), values


class _Noise:
    """The operands' share of it stands for the order of a sum, and for the steps inside an op."""

    def __init__(self, statement: Statement, index: int, number: int, size: float) -> None:
        self._accuracy, self._size = statement.accuracy, size * (-1) ** index
        self._generator = torch.Generator().manual_seed(zlib.crc32(f"{statement.name} {index // 2} {number}".encode()))

    def on_operand(self, tensor: Tensor) -> Tensor:
        return tensor + tensor * self._like(tensor) if self._applies(tensor) else tensor

    def on_result(self, tensor: Tensor) -> Tensor:
        if not self._applies(tensor):
            return tensor
        floor = tensor.square().mean().sqrt() + ABSOLUTE_SHARE if self._accuracy == "approximate" else 0
        return tensor + (tensor.abs() + floor) * self._like(tensor)

    def _applies(self, tensor: Tensor) -> bool:
        return self._accuracy != "exact" and tensor.is_floating_point()

    def _like(self, tensor: Tensor) -> Tensor:
        return torch.randn(tensor.shape, generator=self._generator).to(tensor.dtype) * self._size


def _steady(shadow: Tensor, plain: Tensor, coarseness: float) -> Tensor:
    if shadow.shape != plain.shape:
        raise Rejected("Its shape depends on rounding.")
    if not shadow.equal(plain):
        steady = Bound(STEADY * coarseness * FP32_BOUND.whole, STEADY * coarseness * FP32_BOUND.element)
        is_scaled = plain.is_floating_point() and bool(plain.any())
        if not is_scaled or not distance(shadow.double().numpy(), plain.double().numpy()).within(steady):
            raise Rejected("It is ill-conditioned.")
    return shadow


def _require_ordinary(value: Value) -> None:
    if any(each.numel() > MAX_ELEMENTS or each.ndim != value.rank or each.ndim > MAX_RANK for each in value.tensors):
        raise Rejected("It is too large, or its rank varies.")
    if value.tensors[0].shape != value.tensors[1].shape:
        raise Rejected("Its shape depends on values.")
    least, most = (MIN_FLOAT, MAX_FLOAT) if value.dtype.is_floating_point else (0, MAX_INTEGER)
    peaks = (each.double().abs().max().item() for each in value.tensors if each.numel())
    if not all(peak == 0 or least <= peak <= most for peak in peaks):
        raise Rejected("It is NaN, or too far from 1.")


def _require_wide_enough(statement: Statement, operands: Sequence[Value], result: Value) -> None:
    """A compiler may keep more bits than a 16-bit float has, and a signed overflow is undefined."""
    if result.dtype in HALVES and any(each.shadows for each in operands):
        raise Rejected("It rounds an inexact value to 16 bits.")
    if any(each.dtype in HALVES for each in (*operands, result)) and statement.accuracy == "approximate":
        raise Rejected("Its steps may each be rounded to 16 bits.")
    if not any(each.dtype in HALVES or _is_short_signed(each.dtype) for each in operands):
        return
    wide = [Value(each.name, [_widened(tensor) for tensor in each.tensors]) for each in operands]
    _, expected = evaluate(replace(statement, accuracy="exact"), wide, 0)
    if not all(one.double().equal(other.double()) for one, other in zip(result.tensors, expected.tensors, strict=True)):
        raise Rejected("Its type is too narrow.")


def _is_short_signed(dtype: torch.dtype) -> bool:
    return dtype in (torch.int8, torch.int16, torch.int32)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALVES else tensor.long() if _is_short_signed(tensor.dtype) else tensor


def _traits(values: Sequence[Value]) -> tuple[str, ...]:
    traits = {str(each.dtype).removeprefix("torch.") for each in values} - {"float32"}
    traits |= {"dynamic" for each in values for size in each.shape if not isinstance(size, int)}
    traits |= {"empty" for each in values if each.is_empty} | {"0-d" for each in values if not each.rank}
    return tuple(sorted(traits))
