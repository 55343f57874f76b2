"""Gathers and scatters. Every index is in range, and writes that would race have indices that do not repeat."""

import torch

from sharkbench.sources.fuzz.builder import ANY, FLOATS, INTEGERS, Builder, Domain, accuracy_of, fixed, least
from sharkbench.sources.fuzz.evaluation import Value
from sharkbench.sources.fuzz.ops import Family
from sharkbench.sources.fuzz.program import Size

INDEXING = op = Family()
RANKS = (1, 2, 2, 3, 3, 4)
SUMMED = (*FLOATS, *INTEGERS)


def _with_axis(x: Value, axis: int, *sizes: Size) -> list[Size]:
    return [*x.shape[: axis % x.rank], *sizes, *x.shape[axis % x.rank + 1 :]]


@op(2)
def index_select(b: Builder) -> Value:
    x = b.tensor(ANY, RANKS)
    axis = b.axis(x)
    return b.emit("index_select", f"{{0}}.index_select({axis}, {{1}})", x, b.indices(b.shape(1, 40), x.shape[axis]))


@op(2)
def gather(b: Builder) -> Value:
    x = b.tensor(ANY, RANKS)
    axis = b.axis(x)
    shape = [b.between(1, least(size)) if b.chance(0.2) else size for size in _with_axis(x, axis, b.free_size(33))]
    return b.emit("gather", f"{{0}}.gather({axis}, {{1}})", x, b.indices(shape, x.shape[axis]))


@op(3)
def index(b: Builder) -> Value:
    """One or two tensors of indices, side by side or apart, which broadcast and may count from the end."""
    x, shape = b.tensor(ANY, RANKS), b.shape(b.between(1, 2), 40)
    axes = sorted(b.rng.sample(range(x.rank), b.between(1, min(x.rank, 2))))
    shapes = (shape, [1 if b.chance(0.3) else size for size in shape])
    indices = [b.indices(own, x.shape[axis], b.chance(0.4)) for own, axis in zip(shapes, axes, strict=False)]
    places = (f"{{{axes.index(axis) + 1}}}" if axis in axes else ":" for axis in range(axes[-1] + 1))
    return b.emit("index", f"{{0}}[{', '.join(places)}]", x, *indices)


@op()
def embedding(b: Builder) -> Value:
    rows = b.size(least=2)
    ids = b.indices(b.shape(b.between(1, 2), 80), rows)
    if b.chance(0.25):
        return b.emit("one_hot", f"F.one_hot({{0}}, {rows})", ids)
    return b.emit("embedding", "F.embedding({0}, {1})", ids, b.weight(rows, b.size()))


@op(3)
def scatter(b: Builder) -> Value:
    reduction = b.one_of(None, None, "sum", "sum", "amax", "amin", "mean")
    x = b.tensor(ANY if reduction is None else SUMMED, RANKS)
    axis = b.axis(x) % x.rank - x.rank
    shape = _with_axis(x, axis, b.free_size(17) if reduction else b.between(1, least(x.shape[axis])))
    places = b.indices(shape, x.shape[axis], unique_along=0 if reduction else axis)
    if not reduction and b.chance(0.3):
        return b.emit("scatter", f"{{0}}.scatter({axis}, {{1}}, {b.scalar(x)})", x, places)
    name, more = (
        ("scatter", "") if not reduction else ("scatter_reduce", f", {reduction!r}, include_self={b.chance(0.7)}")
    )
    name, more = ("scatter_add", "") if reduction == "sum" and b.chance(0.7) else (name, more)
    accuracy = accuracy_of(x) if reduction in ("sum", "mean") else "exact"
    return b.emit(
        name, f"{{0}}.{name}({axis}, {{1}}, {{2}}{more})", x, places, b.shaped(shape, x.dtype), accuracy=accuracy
    )


@op(3)
def write_rows(b: Builder) -> Value:
    adds = b.chance(0.4)
    x = b.tensor(SUMMED if adds else ANY, RANKS)
    axis = b.axis(x) % x.rank
    count = b.free_size(17) if adds else b.between(1, least(x.shape[axis]))
    places = b.indices([count], x.shape[axis], unique_along=0 if adds else -1)
    if not adds and b.chance(0.2):
        return b.emit("index_fill", f"{{0}}.index_fill({axis}, {{1}}, {b.scalar(x)})", x, places)
    if adds:
        forms = [("index_add", f"{{0}}.index_add({axis}, {{1}}, {{2}})")]
        forms += [("index_put", "{0}.index_put([{1}], {2}, accumulate=True)")] * (axis == 0)
    else:
        forms = [("index_copy", f"{{0}}.index_copy({axis}, {{1}}, {{2}})")]
        forms += [("index_put", f"{{y}} = {{0}}.clone(); {{y}}[{':, ' * axis}{{1}}] = {{2}}")]
    rows = b.shaped(_with_axis(x, axis, count), x.dtype)
    return b.emit(*b.one_of(*forms), x, places, rows, accuracy=accuracy_of(x) if adds else "exact")


@op()
def masked(b: Builder) -> Value:
    """The number of rows depends on the mask's values, until they are summed."""
    x = b.tensor(SUMMED, RANKS)
    mask = b.shaped(x.shape[: b.between(1, x.rank)], torch.bool)
    if b.chance():
        return b.emit("masked_write", f"{{y}} = {{0}}.clone(); {{y}}[{{1}}] = {b.scalar(x)}", x, mask)
    return b.emit("masked_select", "{0}[{1}].sum(0)", x, mask, accuracy=accuracy_of(x))


@op()
def bucketize(b: Builder) -> Value:
    x = b.tensor(SUMMED, RANKS)
    edges = b.emit("sort", "{0}.sort().values", b.leaf([fixed(b.size(17))], x.dtype, Domain(-4, 4)))
    return b.emit("bucketize", f"torch.bucketize({{0}}, {{1}}, right={b.chance()})", x, edges)
