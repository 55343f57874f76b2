"""The inner loops of every matmul: a tile of sums that stays in registers, of floats or of integers."""

from collections.abc import Callable, Iterable

from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.values import Index, Size, Vector, Words

# By lanes and by how many products they sum. MLIR has no op that the compiler would turn into these.
DOT_INTRINSICS = {
    (16, 4): "llvm.x86.avx512.vpdpbusd.512",
    (8, 4): "llvm.x86.avx512.vpdpbusd.256",
    (16, 2): "llvm.x86.avx512.pmaddw.d.512",
    (4, 2): "llvm.x86.sse2.pmadd.wd",
}
# As two ops, LLVM would regroup the additions, and run out of AVX2's registers.
AVX2_PAIRS = '"vpmaddwd $2, $3, %ymm15; vpaddd %ymm15, $0, $0", "=x,0,x,x,~{ymm15}"'
# Bytes, in three ops where VNNI has one. The first saturates unless the sum of each two products fits in 16 bits.
AVX2_BYTES = '"vpmaddubsw $3, $2, %ymm15; vpmaddwd $4, %ymm15, %ymm15; vpaddd %ymm15, $0, $0", "=x,0,x,x,x,~{ymm15}"'
ONES_OF_16_BITS = 0x10001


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
        ones = body.constant(f"dense<{ONES_OF_16_BITS}> : {type_}")
        op = f"llvm.inline_asm {AVX2_BYTES} {total.name}, {unsigned.name}, {signed.name}, {ones}"
        return Words(body, body.value(f"{op} : ({', '.join([type_] * 4)}) -> {type_}"))
    if (body.lanes, parts) == (8, 2):
        op = f"llvm.inline_asm {AVX2_PAIRS} {total.name}, {unsigned.name}, {signed.name}"
        return Words(body, body.value(f"{op} : ({type_}, {type_}, {type_}) -> {type_}"))
    addend = [(total.name, type_)] if parts == 4 else []
    names, types = zip(*addend, _split(unsigned, parts), _split(signed, parts), strict=True)
    call = f'llvm.call_intrinsic "{DOT_INTRINSICS[body.lanes, parts]}"({", ".join(names)})'
    result = Words(body, body.value(f"{call} : ({', '.join(types)}) -> {type_}"))
    return result if parts == 4 else total.apply("addi", result)


def alternate_bytes(words: Words, first: int) -> Words:
    """Bytes 0 and 2, or 1 and 3, as two integers of 16 bits."""
    body, (halves, type_) = words.body, _split(words, 2)
    op, operand = ("shrui", 8) if first else ("andi", 0xFF)
    picked = body.value(f"arith.{op} {halves}, {body.constant(f'dense<{operand}> : {type_}')} : {type_}")
    return Words(body, body.value(f"vector.bitcast {picked} : {type_} to {words.type}"))


def _split(words: Words, parts: int) -> tuple[str, str]:
    type_ = f"vector<{words.body.lanes * parts}xi{32 // parts}>"
    return words.body.value(f"vector.bitcast {words.name} : {words.type} to {type_}"), type_
