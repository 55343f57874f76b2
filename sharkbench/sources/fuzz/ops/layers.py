"""Matmuls, convolutions, pools, norms and the other layers of a network, each with all its settings."""

import math

import torch

from sharkbench.sources.fuzz.builder import (
    FLOATS,
    FP32,
    INTEGERS,
    POSITIVE,
    Builder,
    Domain,
    accuracy_of,
    fixed,
    is_fixed,
    least,
)
from sharkbench.sources.fuzz.evaluation import Value
from sharkbench.sources.fuzz.ops import Family
from sharkbench.sources.fuzz.program import Size

LAYERS = op = Family()
# Beyond the slices that a matmul's sum is cut into.
DEPTHS = (300, 513, 770, 1031)


def rows(b: Builder, ranks: tuple[int, ...] = (1, 2, 2, 3, 3, 4)) -> Value:
    """Floats whose last axis is fixed."""

    def shape() -> list[Size]:
        width = b.one_of(*DEPTHS) if b.chance(0.06) else b.size()
        return [*b.shape(b.one_of(*ranks) - 1, min(40_000 // max(width, 1), 300)), width]

    return b.tensor(FP32, ranks, where=lambda x: is_fixed(x.shape[-1]), shape=shape)


def image(b: Builder, sides: int = 2, least_side: int = 1, channels: int | None = None) -> Value:
    def suits(x: Value) -> bool:
        has_channels = is_fixed(x.shape[1]) and (channels is None or x.shape[1] == channels)
        return has_channels and min(map(least, x.shape[2:])) >= least_side

    def shape() -> list[Size]:
        sizes = [b.free_size((129, 33, 9)[sides - 1], least_side) for _ in range(sides)]
        return [b.free_size(3), channels or b.size((129, 67, 17)[sides - 1]), *sizes]

    return b.tensor(FP32, (sides + 2,), where=suits, shape=shape)


def call(b: Builder, name: str, code: str, *operands: Value | None) -> Value:
    """A layer's statement. Each "{}" is an operand, or None."""
    numbers = iter(range(len(operands)))
    filled = code.format(*(f"{{{next(numbers)}}}" if each else "None" for each in operands))
    return b.emit(name, filled, *filter(None, operands), accuracy="approximate")


def maybe(b: Builder, *shape: int, share: float = 0.7) -> Value | None:
    return b.weight(*shape) if b.chance(share) else None


def linear_of(b: Builder, x: Value, outputs: int | None = None) -> Value:
    depth, outputs = fixed(x.shape[-1]), outputs or b.size()
    if b.chance(0.25):
        return call(b, "matmul", "{} @ {}", x, b.weight(depth, outputs, fan_in=depth))
    return call(b, "linear", "F.linear({}, {}, {})", x, b.weight(outputs, depth, fan_in=depth), maybe(b, outputs))


def convolution_of(b: Builder, x: Value, outputs: int, groups: int, kernel: list[int], settings: str) -> Value:
    depth = fixed(x.shape[1]) // max(groups, 1)
    weight = b.weight(outputs, depth, *kernel, fan_in=depth * math.prod(kernel))
    name, settings = f"conv{len(kernel)}d", settings + f", groups={groups}" * (groups != 1)
    return call(b, name, f"F.{name}({{}}, {{}}, {{}}{settings})", x, weight, maybe(b, outputs))


def _groups(b: Builder, channels: int) -> int:
    return b.one_of(1, 1, 1, channels, *(each for each in (2, 3, 4, 8) if channels % each == 0))


def _each_side(b: Builder, sides: int, *choices: int) -> list[int]:
    return [b.one_of(*choices)] * sides if b.chance(0.6) else [b.one_of(*choices) for _ in range(sides)]


@op(3)
def linear(b: Builder) -> Value:
    return linear_of(b, rows(b))


@op(4)
def matmul(b: Builder) -> Value:
    """With vectors, batches that broadcast, transposed operands and a dynamic depth."""
    x = b.tensor(FLOATS if b.chance(0.8) else INTEGERS, (1, 2, 2, 3, 3, 4), Domain(-100, 100))
    batch = [1 if b.chance(0.2) else size for size in x.shape[b.between(0, max(x.rank - 2, 0)) : -2]]
    depth, columns = x.shape[-1], b.free_size(129)
    code, shape = b.one_of(
        ("{0} @ {1}", [*batch, depth, columns]), ("{0} @ {1}.mT", [*batch, columns, depth]), ("{0} @ {1}", [depth])
    )
    return b.emit("matmul", code, x, b.shaped(shape, x.dtype, Domain(-2, 2)), accuracy=accuracy_of(x))


@op()
def scaled_matmul(b: Builder) -> Value:
    x, columns = b.tensor(FP32, (2, 3)), b.free_size(65)
    other = b.shaped([*x.shape[:-2], x.shape[-1], columns], x.dtype)
    name, added = "addmm" if x.rank == 2 else "baddbmm", b.broadcast([*x.shape[:-1], columns], x.dtype)
    return call(b, name, f"torch.{name}({{}}, {{}}, {{}}, beta={b.scalar(x)}, alpha={b.scalar(x)})", added, x, other)


@op()
def einsum(b: Builder) -> Value:
    x = b.tensor(FP32, (1, 2, 3, 4))
    sizes = dict(zip("abcd", x.shape, strict=False))
    own, shared = "".join(sizes), b.rng.sample(list(sizes), b.between(0, x.rank))
    sizes["z"] = b.size(17)
    other = "".join(b.rng.sample([*shared, "z"], len(shared) + 1))
    kept = [each for each in sizes if b.chance(0.4 if each in shared else 0.9)]
    formula = f"{own},{other}->{''.join(b.rng.sample(kept, len(kept)))}"
    return call(b, "einsum", f"torch.einsum({formula!r}, {{}}, {{}})", x, b.shaped([sizes[n] for n in other], x.dtype))


@op(5)
def convolution(b: Builder) -> Value:
    sides = b.one_of(1, 2, 2, 2, 2, 3)
    x, kernel = image(b, sides), _each_side(b, sides, 1, 1, 2, 3, 3, 3, 4, 5, 7)
    stride, dilation = _each_side(b, sides, 1, 1, 1, 2, 2, 3), _each_side(b, sides, 1, 1, 1, 1, 2, 3)
    reaches = (gap * (taps - 1) + 1 for gap, taps in zip(dilation, kernel, strict=True))
    needed = (max(reach - least(size) + 1, 0) // 2 for reach, size in zip(reaches, x.shape[2:], strict=True))
    padding = [max(each, more) for each, more in zip(needed, _each_side(b, sides, 0, 0, 1, 1, 2, 3), strict=True)]
    padded = "'same'" if set(stride) == {1} and b.chance(0.15) else padding
    groups = _groups(b, fixed(x.shape[1]))
    most = 67 if groups == 1 else b.one_of(1, max(34 // max(groups, 1), 1))
    outputs = groups * b.size(most)
    return convolution_of(b, x, outputs, groups, kernel, f", {stride}, {padded}, {dilation}")


@op(2)
def transposed_convolution(b: Builder) -> Value:
    sides = b.one_of(1, 1, 2, 2, 2, 2, 3)
    x, kernel, stride = image(b, sides), _each_side(b, sides, 1, 2, 3, 3, 4), _each_side(b, sides, 1, 2, 2, 3)
    channels, name = fixed(x.shape[1]), f"conv_transpose{sides}d"
    groups, outputs = _groups(b, channels), b.size(17)
    padding, extra = [b.between(0, taps // 2) for taps in kernel], [b.between(0, step - 1) for step in stride]
    weight = b.weight(channels, outputs, *kernel, fan_in=channels // max(groups, 1))
    settings = f"{stride}, {padding}, {extra}, {groups}, {_each_side(b, sides, 1, 1, 1, 2)}"
    return call(b, name, f"F.{name}({{}}, {{}}, {{}}, {settings})", x, weight, maybe(b, outputs * groups))


@op(3)
def pool(b: Builder) -> Value:
    sides = b.one_of(1, 2, 2, 2, 3)
    x = image(b, sides, 2)
    kernel = [
        min(taps, least(size)) for taps, size in zip(_each_side(b, sides, 1, 2, 2, 3, 3, 5), x.shape[2:], strict=True)
    ]
    settings = f"{kernel}, {_each_side(b, sides, 1, 2, 2, 3)}, {[b.between(0, taps // 2) for taps in kernel]}"
    if b.chance(0.6):
        code = f"F.max_pool{sides}d({{0}}, {settings}, {b.one_of(1, 1, 1, 2)}, {b.chance(0.3)})"
        return b.emit(f"max_pool{sides}d", code, x)
    return call(b, f"avg_pool{sides}d", f"F.avg_pool{sides}d({{}}, {settings}, {b.chance(0.3)}, {b.chance()})", x)


@op()
def adaptive_pool(b: Builder) -> Value:
    sides = b.between(1, 2)
    name = f"adaptive_{b.one_of('avg', 'avg', 'max')}_pool{sides}d"
    return call(b, name, f"F.{name}({{}}, {_each_side(b, sides, 1, 1, 2, 3, 7)})", image(b, sides))


@op(2)
def interpolate(b: Builder) -> Value:
    """A nearest pixel may depend on how its place is rounded, unless the scale is a power of two."""
    sides = b.one_of(1, 2, 2)
    x, mode = image(b, sides, 2), b.one_of("nearest", *(("linear",) if sides == 1 else ("bilinear", "bicubic")))
    if mode == "nearest":
        return b.emit("resize_nearest", f"F.interpolate({{0}}, scale_factor={b.one_of(0.5, 2, 2, 4)})", x)
    size = b.one_of(f"scale_factor={b.one_of(0.5, 1.5, 2)}", f"size={[b.size(33) for _ in range(sides)]}")
    return call(b, f"resize_{mode}", f"F.interpolate({{}}, {size}, mode={mode!r}, align_corners={b.chance()})", x)


@op()
def grid_sample(b: Builder) -> Value:
    x = image(b)
    grid = b.leaf([x.shape[0], b.size(9), b.size(9), 2], torch.float32, Domain(-1.25, 1.25))
    settings = f"padding_mode={b.one_of('zeros', 'border', 'reflection')!r}, align_corners={b.chance()}"
    return call(b, "grid_sample", f"F.grid_sample({{}}, {{}}, {settings})", x, grid)


@op(3)
def norm_of_rows(b: Builder) -> Value:
    x, eps = rows(b), b.one_of(1e-5, 1e-6, 1e-2)
    shape = [fixed(size) for size in x.shape[-b.one_of(1, 1, 1, min(x.rank, 2)) :]]
    if b.chance(0.15):
        return call(b, "normalize", f"F.normalize({{}}, dim={b.axis(x)})", x)
    if b.chance(0.3):
        return call(b, "rms_norm", f"F.rms_norm({{}}, {shape}, {{}}, {eps})", x, maybe(b, *shape))
    return call(
        b, "layer_norm", f"F.layer_norm({{}}, {shape}, {{}}, {{}}, {eps})", x, maybe(b, *shape), maybe(b, *shape)
    )


def norm_of(b: Builder, x: Value) -> Value:
    channels = fixed(x.shape[1])
    affine = maybe(b, channels), maybe(b, channels)
    if x.rank < 3 or b.chance():
        statistics = b.weight(channels), b.weight(channels, domain=POSITIVE)
        return call(b, "batch_norm", "F.batch_norm({}, {}, {}, {}, {})", x, *statistics, *affine)
    if b.chance(0.2):
        return call(b, "instance_norm", "F.instance_norm({}, weight={}, bias={})", x, *affine)
    return call(b, "group_norm", f"F.group_norm({{}}, {_groups(b, channels)}, {{}}, {{}})", x, *affine)


@op(2)
def norm_of_channels(b: Builder) -> Value:
    return norm_of(b, image(b, b.one_of(1, 2, 2)))


@op()
def gate(b: Builder) -> Value:
    x = b.tensor(FP32, (2, 3, 4))
    if b.chance():
        return call(b, "prelu", "F.prelu({}, {})", x, b.weight(b.one_of(1, fixed(x.shape[1]))))
    return call(b, "glu", f"F.glu({{}}, {b.axis(x, lambda size: is_fixed(size) and least(size) % 2 == 0)})", x)


@op()
def loss(b: Builder) -> Value:
    x, reduction = rows(b, (2,)), f"reduction={b.one_of('none', 'mean', 'sum')!r}"
    if b.chance():
        name = b.one_of("mse_loss", "l1_loss", "smooth_l1_loss")
        return call(b, name, f"F.{name}({{}}, {{}}, {reduction})", x, b.shaped(x.shape, x.dtype))
    return call(b, "cross_entropy", f"F.cross_entropy({{}}, {{}}, {reduction})", x, b.indices(x.shape[:1], x.shape[1]))


@op()
def recurrent(b: Builder) -> Value:
    x = b.tensor(
        FP32, (3,), shape=lambda: [b.free_size(3), b.free_size(9), b.size(33)], where=lambda x: least(x.shape[1]) < 18
    )
    name, gates = b.one_of(("lstm", 4), ("gru", 3), ("rnn_tanh", 1))
    width, directions, has_bias = b.size(33), b.between(1, 2), b.chance(0.7)
    shapes = [(gates * width, fixed(x.shape[2])), (gates * width, width), *[(gates * width,)] * 2 * has_bias]
    weights = [b.weight(*shape, fan_in=shape[-1]) for shape in shapes * directions]
    starts = [b.leaf([directions, x.shape[0], width], x.dtype, Domain(-1, 1)) for _ in range(1 + (name == "lstm"))]
    state, listed = "[{}, {}]" if name == "lstm" else "{}", ", ".join(["{}"] * len(weights))
    code = f"torch._VF.{name}({{}}, {state}, [{listed}], {has_bias}, 1, 0.0, False, {directions == 2}, True)"
    return call(b, name, f"{code}[{b.one_of(0, 0, 1)}]", x, *starts, *weights)
