"""Ops that only move elements: views, copies, joins and pads."""

import math

from sharkbench.sources.fuzz.builder import Builder, accuracy_of, fixed, is_fixed, least
from sharkbench.sources.fuzz.evaluation import Value
from sharkbench.sources.fuzz.ops import Family

VIEWS = op = Family()
SOME_AXES, TWO_AXES = (1, 2, 2, 3, 3, 4, 5), (2, 2, 3, 3, 4, 5)


def _two_axes(b: Builder, x: Value) -> tuple[int, int]:
    first, second = b.rng.sample(range(x.rank), 2)
    return first - x.rank * b.chance(0.3), second


def _factors(b: Builder, number: int, count: int) -> list[int]:
    factors = []
    for _ in range(count - 1):
        factors.append(b.one_of(*(each for each in range(1, min(number, 300) + 1) if number % each == 0)))
        number //= factors[-1]
    return b.rng.sample([*factors, number], count)


def _slices(b: Builder, x: Value) -> str:
    """With steps, bounds from either end or past it, and at times an index that drops its axis."""

    def one(length: int) -> str:
        if b.chance(0.4) or not length:
            return ":"
        if b.chance(0.15):
            return str(b.between(-length, length - 1))
        start = b.between(0, length - 1)
        stop = b.between(start + 1, length)
        starts, stops = (start or "", start or "", start - length), (stop, "", stop - length or length + 2)
        return f"{b.one_of(*starts)}:{b.one_of(*stops)}{b.one_of('', '', '', ':2', ':3')}"

    return ", ".join(one(least(size)) for size in x.shape)


@op(4)
def reshape(b: Builder) -> Value:
    x = b.tensor(ranks=SOME_AXES)
    if all(map(is_fixed, x.shape)) and b.chance(0.4):
        sizes = _factors(b, math.prod(map(fixed, x.shape)), b.between(1, 4))
        return b.emit("reshape", f"{{0}}.reshape({sizes})", x)
    if x.rank > 1 and b.chance():
        start = b.between(0, x.rank - 2)
        return b.emit("reshape", f"{{0}}.flatten({start}, {b.between(start + 1, x.rank - 1)})", x)
    axis = b.axis(x, is_fixed)
    return b.emit("reshape", f"{{0}}.unflatten({axis}, {_factors(b, fixed(x.shape[axis]), 2)})", x)


@op(4)
def permute(b: Builder) -> Value:
    x = b.tensor(ranks=TWO_AXES)
    if b.chance():
        return b.emit("permute", f"{{0}}.transpose{_two_axes(b, x)}", x)
    return b.emit("permute", f"{{0}}.permute({b.rng.sample(range(x.rank), x.rank)})", x)


@op(2)
def unit_axis(b: Builder) -> Value:
    x = b.tensor()
    if 1 in x.shape and b.chance(0.6):
        axes = tuple({b.axis(x, lambda size: size == 1) % x.rank, b.axis(x, is_fixed) % x.rank})
        return b.emit("squeeze", f"{{0}}.squeeze({b.one_of(axes, axes[0])})", x)
    return b.emit("unsqueeze", f"{{0}}.unsqueeze({b.between(-x.rank - 1, x.rank)})", x)


@op(2)
def expand(b: Builder) -> Value:
    x = b.tensor(ranks=(0, 1, 2, 3, 4))
    sizes = [b.size(17) for _ in range(b.between(1 not in x.shape, 1))]
    return b.emit("expand", f"{{0}}.expand({sizes + [b.size(33) if size == 1 else -1 for size in x.shape]})", x)


@op()
def repeat(b: Builder) -> Value:
    x = b.tensor(ranks=(0, 1, 2, 3, 4))
    if x.rank and b.chance():
        return b.emit("repeat_interleave", f"{{0}}.repeat_interleave({b.between(1, 3)}, {b.axis(x)})", x)
    return b.emit("repeat", f"{{0}}.repeat({[b.one_of(1, 1, 2, 3) for _ in range(x.rank + b.between(0, 1))]})", x)


@op(5)
def slice_of(b: Builder) -> Value:
    x = b.tensor(ranks=SOME_AXES)
    if b.chance(0.2):
        method = b.one_of(f"chunk({b.between(2, 3)}", f"split({b.size(9)}")
        return b.emit("split", f"{{0}}.{method}, {b.axis(x, is_fixed)})[{b.one_of(0, 1, -1)}]", x)
    return b.emit("slice", f"{{0}}[{_slices(b, x)}]", x)


@op(3)
def write_slice(b: Builder) -> Value:
    x = b.tensor(ranks=SOME_AXES)
    view = f"{{y}}{b.one_of('', '', '.mT' * (x.rank > 1))}"
    part = f"{view}[{_slices(b, x if view == '{y}' else Value('', [each.mT for each in x.tensors]))}]"
    if b.chance(0.3):
        return b.emit("write_slice", f"{{y}} = {{0}}.clone(); {part} = {b.scalar(x)}", x)
    source = b.broadcast(b.preview(part.replace("{y}", "{0}"), x).shape, x.dtype)
    sign = b.one_of("=", "=", "+=")
    accuracy = accuracy_of(x) if sign == "+=" else "exact"
    return b.emit("write_slice", f"{{y}} = {{0}}.clone(); {part} {sign} {{1}}", x, source, accuracy=accuracy)


@op(4)
def join(b: Builder) -> Value:
    x = b.tensor(ranks=(0, *SOME_AXES))
    if not x.rank or b.chance(0.3):
        name, axis, others = "stack", b.between(-x.rank - 1, x.rank), [x.shape] * b.between(1, 2)
    else:
        name, axis = "cat", b.axis(x)
        own = axis % x.rank
        lengths = (b.one_of(x.shape[axis], b.free_size(33)) for _ in range(b.between(1, 3)))
        others = [(*x.shape[:own], length, *x.shape[own + 1 :]) for length in lengths]
    parts = b.rng.sample([x, *(b.shaped(shape, x.dtype) for shape in others)], len(others) + 1)
    return b.emit(name, f"torch.{name}([{', '.join(f'{{{n}}}' for n in range(len(parts)))}], {axis})", *parts)


@op(3)
def pad(b: Builder) -> Value:
    x, mode = (
        b.tensor(ranks=SOME_AXES),
        b.one_of("constant", "constant", "constant", "reflect", "replicate", "circular"),
    )
    if mode == "constant":
        widths = [b.one_of(0, 0, 1, 1, 2, 3, 8, -1) for _ in range(2 * b.between(1, x.rank))]
        return b.emit("pad", f"F.pad({{0}}, {widths}, value={b.scalar(x)})", x)
    sizes = x.shape[::-1][: b.between(max(x.rank - 2, 1), min(x.rank - 1, 3))]
    widths = [b.between(0, min(least(size) - 1, 3)) for size in sizes for _ in range(2)]
    return b.emit(f"pad_{mode}", f"F.pad({{0}}, {widths}, {mode!r})", x)


@op(2)
def flip_or_roll(b: Builder) -> Value:
    x = b.tensor(ranks=SOME_AXES)
    axes = b.rng.sample(range(x.rank), b.between(1, min(x.rank, 2)))
    if b.chance():
        return b.emit("flip", f"{{0}}.flip({axes})", x)
    return b.emit("roll", f"{{0}}.roll({[b.between(-5, 5) for _ in axes]}, {axes})", x)


@op(2)
def of_matrices(b: Builder) -> Value:
    x, offset = b.tensor(ranks=TWO_AXES), b.one_of(0, 0, 1, -1, 2)
    name, arguments = b.one_of(
        ("tril", offset),
        ("triu", offset),
        ("diagonal", "{}, {}, {}".format(offset, *_two_axes(b, x))),
        ("diag_embed", offset),
        ("rot90", f"{b.between(1, 3)}, {_two_axes(b, x)}"),
    )
    return b.emit(name, f"{{0}}.{name}({arguments})", x)


@op()
def windows(b: Builder) -> Value:
    x = b.tensor(ranks=(1, 2, 3, 4))
    axis = b.axis(x)
    return b.emit("unfold", f"{{0}}.unfold({axis}, {b.between(1, min(least(x.shape[axis]), 5))}, {b.between(1, 3)})", x)


@op()
def shuffle(b: Builder) -> Value:
    factor = b.between(2, 3)
    name, sizes = b.one_of(
        ("pixel_shuffle", (factor**2, 1, 1)),
        ("pixel_unshuffle", (1, factor, factor)),
        ("channel_shuffle", (factor, 1, 1)),
    )
    x = b.tensor(
        ranks=(4,),
        # PyTorch's `pixel_unshuffle` gives an empty tensor back as it is, against its own docs and its traced shape.
        where=lambda x: (
            all(map(least, x.shape))
            and all(is_fixed(own) and least(own) % each == 0 for own, each in zip(x.shape[1:], sizes, strict=True))
        ),
        shape=lambda: [b.free_size(3), *(each * b.size(9) for each in sizes)],
    )
    return b.emit(name, f"F.{name}({{0}}, {factor})", x)
