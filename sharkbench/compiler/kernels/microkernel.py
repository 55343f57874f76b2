"""The inner loop of every matrix product: a tile of sums that stays in registers."""

from collections.abc import Callable, Iterable

from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.values import Index, Size, Vector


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
