"""The inner loops of every matmul: a tile of sums that stays in registers, of floats or of integers."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, islice
from typing import Any

from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.values import Index, Size, Vector, Words

# By lanes and by how many products they sum. MLIR has no op that the compiler would turn into these.
DOT_INTRINSICS = {
    (16, 4): "llvm.x86.avx512.vpdpbusd.512",
    (8, 4): "llvm.x86.avx512.vpdpbusd.256",
    (16, 2): "llvm.x86.avx512.pmaddw.d.512",
    (4, 2): "llvm.x86.sse2.pmadd.wd",
}
# As two ops, LLVM would regroup the additions, and run out of AVX2's registers.
AVX2_PAIRS = "vpmaddwd $2, $3, %ymm15; vpaddd %ymm15, $0, $0", "=x,0,x,x,~{ymm15}"
# Bytes, in three ops where VNNI has one. The first saturates unless the sum of each two products fits in 16 bits.
AVX2_BYTES = "vpmaddubsw $3, $2, %ymm15; vpmaddwd $4, %ymm15, %ymm15; vpaddd %ymm15, $0, $0", "=x,0,x,x,x,~{ymm15}"
ONES_OF_16_BITS = 0x10001
# By lanes, where x86 multiplies pairs of bytes: a spare register, and the constraint for the others.
BYTE_PAIRS = {8: ("ymm15", "x"), 16: ("zmm31", "v")}


def multiply_add(
    emit: Emitter,
    sums: list[Vector],
    depth: Size,
    unroll: int,
    scalars: Callable[[Size], Iterable[Vector]],
    vectors: Callable[[Size], list[Vector]],
    each_round: Callable[[Index], None] | None = None,
) -> list[Vector]:
    """At each step of `depth`, adds the outer product of a column of scalars and a row of vectors to `sums`.

    `scalars` should load lazily, since there are not enough registers for all.
    """

    def steps(first: Size, count: int, sums: list[Vector]) -> list[Vector]:
        for step in range(count):
            row, previous, sums = vectors(first + step), iter(sums), []
            for scalar in scalars(first + step):
                sums += [scalar.fma(vector, next(previous)) for vector in row]
        return sums

    def one_round(first: Index, sums: list[Vector]) -> list[Vector]:
        if each_round:
            each_round(first)
        return steps(first, unroll, sums)

    whole = depth // unroll * unroll
    sums = emit.fold(0, whole, sums, one_round, unroll)
    if unroll == 1 or (isinstance(depth, int) and depth == whole):
        return sums
    return emit.fold(whole, depth, sums, lambda step, sums: steps(step, 1, sums))


def plus_dot(total: Words, unsigned: Words, signed: Words, parts: int, is_emulated: bool = False) -> Words:
    """Adds to each lane the products of its `parts` in both."""
    body, type_ = total.body, total.type
    if is_emulated:
        return _assembled(*AVX2_BYTES, total, unsigned, signed, _ones(total))
    if (body.lanes, parts) == (8, 2):
        return _assembled(*AVX2_PAIRS, total, unsigned, signed)
    addend = [(total.name, type_)] if parts == 4 else []
    names, types = zip(*addend, _split(unsigned, parts), _split(signed, parts), strict=True)
    call = f'llvm.call_intrinsic "{DOT_INTRINSICS[body.lanes, parts]}"({", ".join(names)})'
    result = Words(body, body.value(f"{call} : ({', '.join(types)}) -> {type_}"))
    return result if parts == 4 else total.apply("addi", result)


def plus_small_dots(
    schedule: Schedule, totals: list[Words], steps: Iterable[Iterable[tuple[Words, Words]]], bits: int
) -> list[Words]:
    """Each step has a pair of words for each total: of unsigned bytes below 2 ** bits, and of signed bytes.

    Without an instruction for that, as many products as cannot overflow are first summed in 16 bits.
    """
    if schedule.dot == 4 or schedule.signed_dot:
        dot = _plus_signed_dot if schedule.signed_dot else partial(plus_dot, parts=4)
        for pairs in steps:
            totals = [dot(total, *pair) for total, pair in zip(totals, pairs, strict=True)]
        return totals
    remaining, is_native = iter(steps), schedule.dot and schedule.lanes in BYTE_PAIRS
    for first in remaining:
        halves: list[Any] = [None] * len(totals)
        for pairs in chain([first], islice(remaining, 2 ** (7 - bits) - 1)):
            add = _plus_byte_pairs if is_native else _plus_spelt_out_pairs
            halves = [add(half, *pair) for half, pair in zip(halves, pairs, strict=True)]
        totals = [_plus_halves(total, half, bool(is_native)) for total, half in zip(totals, halves, strict=True)]
    return totals


def _plus_signed_dot(total: Words, one: Words, other: Words) -> Words:
    (left, type_), (right, _) = _split(one, 4), _split(other, 4)
    call = f'llvm.call_intrinsic "llvm.aarch64.neon.sdot"({total.name}, {left}, {right})'
    return Words(total.body, total.body.value(f"{call} : ({total.type}, {type_}, {type_}) -> {total.type}"))


def _plus_byte_pairs(halves: Words | None, unsigned: Words, signed: Words) -> Words:
    spare, kind = BYTE_PAIRS[unsigned.body.lanes]
    if halves is None:
        return _assembled("vpmaddubsw $2, $1, $0", f"={kind},{kind},{kind}", unsigned, signed)
    code = f"vpmaddubsw $3, $2, %{spare}; vpaddw %{spare}, $0, $0"
    return _assembled(code, f"={kind},0,{kind},{kind},~{{{spare}}}", halves, unsigned, signed)


def _plus_spelt_out_pairs(halves: Words | None, unsigned: Words, signed: Words) -> Words:
    odd = _on_halves("shrsi", signed, 8)
    even = _on_halves("shrsi", _on_halves("shli", signed, 8), 8)
    first, second = (_on_halves("muli", alternate_bytes(unsigned, at), each) for at, each in enumerate((even, odd)))
    sums = _on_halves("addi", first, second)
    return sums if halves is None else _on_halves("addi", halves, sums)


def _plus_halves(total: Words, halves: Words, is_native: bool) -> Words:
    if is_native:
        return plus_dot(total, halves, _ones(total), 2)
    return total.apply("addi", (halves << 16).apply("shrsi", 16).apply("addi", halves.apply("shrsi", 16)))


def _ones(like: Words) -> Words:
    return Words(like.body, like.body.constant(f"dense<{ONES_OF_16_BITS}> : {like.type}"))


def _assembled(code: str, constraints: str, *operands: Words) -> Words:
    body, type_ = operands[0].body, operands[0].type
    names, types = ", ".join(each.name for each in operands), ", ".join([type_] * len(operands))
    return Words(body, body.value(f'llvm.inline_asm "{code}", "{constraints}" {names} : ({types}) -> {type_}'))


def _on_halves(op: str, words: Words, other: Words | int) -> Words:
    """An op of arith, on each 16 bits."""
    body, (left, type_) = words.body, _split(words, 2)
    right = body.constant(f"dense<{other}> : {type_}") if isinstance(other, int) else _split(other, 2)[0]
    result = body.value(f"arith.{op} {left}, {right} : {type_}")
    return Words(body, body.value(f"vector.bitcast {result} : {type_} to {words.type}"))


def alternate_bytes(words: Words, first: int) -> Words:
    """Bytes 0 and 2, or 1 and 3, as two integers of 16 bits."""
    return _on_halves("shrui", words, 8) if first else _on_halves("andi", words, 0xFF)


def _split(words: Words, parts: int) -> tuple[str, str]:
    type_ = f"vector<{words.body.lanes * parts}xi{32 // parts}>"
    return words.body.value(f"vector.bitcast {words.name} : {words.type} to {type_}"), type_
