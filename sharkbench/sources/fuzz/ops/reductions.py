"""Reductions, scans and sorts."""

from sharkbench.sources.fuzz.builder import ANY, BOOL, FLOATS, INTEGERS, Builder, Domain, Types, accuracy_of, least
from sharkbench.sources.fuzz.evaluation import Value
from sharkbench.sources.fuzz.ops import Family

REDUCTIONS = op = Family()
# In 16 bits, a sum depends on the type that it is kept in.
SUMMED: Types = (*FLOATS, *INTEGERS, *BOOL)
RANKS = (1, 2, 2, 2, 3, 3, 3, 4, 4, 5)


def _over_axes(b: Builder, x: Value) -> str:
    if b.chance(0.1):
        return ""
    axes = b.rng.sample(range(-x.rank, 0), b.one_of(1, 1, b.between(1, x.rank)))
    return f"dim={axes}{', keepdim=True' * b.chance(0.4)}"


def _over_axis(b: Builder, x: Value) -> str:
    return f"{b.axis(x)}{', keepdim=True' * b.chance(0.4)}"


@op(4)
def total(b: Builder) -> Value:
    name, types = b.one_of(("sum", SUMMED), ("sum", SUMMED), ("mean", FLOATS))
    x = b.tensor(types, RANKS)
    return b.emit(name, f"{{0}}.{name}({_over_axes(b, x)})", x, accuracy=accuracy_of(x))


@op(2)
def extreme(b: Builder) -> Value:
    name, x = b.one_of("amax", "amin"), b.tensor(ANY, RANKS)
    return b.emit(name, f"{{0}}.{name}({_over_axes(b, x)})", x)


@op(2)
def place_of_extreme(b: Builder) -> Value:
    """Of equal values, PyTorch promises the first."""
    name, x = b.one_of("max", "min"), b.tensor(ANY, RANKS)
    if b.chance():
        return b.emit(f"arg{name}", f"{{0}}.arg{name}({'' if b.chance(0.2) else _over_axis(b, x)})", x)
    return b.emit(name, f"{{0}}.{name}({_over_axis(b, x)}).{b.one_of('values', 'indices')}", x)


@op()
def truth(b: Builder) -> Value:
    name, x = b.one_of("any", "all", "count_nonzero"), b.tensor(ANY if b.chance(0.3) else BOOL, RANKS)
    return b.emit(name, f"{{0}}.{name}({b.axis(x) if name == 'count_nonzero' else _over_axes(b, x)})", x)


@op(2)
def statistic(b: Builder) -> Value:
    x = b.tensor(FLOATS, RANKS)
    name, arguments = b.one_of(
        ("var", f"correction={b.between(0, 1)}, "),
        ("std", f"correction={b.between(0, 1)}, "),
        ("norm", f"p={b.one_of(1, 2, 2, 3, 'torch.inf')}, "),
        ("logsumexp", ""),
    )
    return b.emit(name, f"{{0}}.{name}({arguments}dim={_over_axis(b, x)})", x, accuracy="approximate")


@op(3)
def softmax(b: Builder) -> Value:
    name, x = b.one_of("softmax", "softmax", "log_softmax"), b.tensor(FLOATS, RANKS)
    return b.emit(name, f"{{0}}.{name}({b.axis(x)})", x, accuracy="approximate")


@op()
def product(b: Builder) -> Value:
    name, x = b.one_of("prod", "cumprod"), b.tensor(SUMMED, RANKS, Domain(-3, 3))
    axis = b.axis(x, lambda size: size in range(12) or (not isinstance(size, int) and max(size) < 12))
    return b.emit(name, f"{{0}}.{name}({axis})", x, accuracy=accuracy_of(x))


@op(2)
def scan(b: Builder) -> Value:
    x = b.tensor(SUMMED, RANKS)
    name, code = b.one_of(
        *[("cumsum", "cumsum({})")] * 3,
        ("diff", "diff(dim={})"),
        ("cummax", "cummax({}).values"),
        ("logcumsumexp", "logcumsumexp({})"),
    )
    accuracy = "exact" if name == "cummax" else "approximate" if name == "logcumsumexp" else accuracy_of(x)
    return b.emit(name, f"{{0}}.{code.format(b.axis(x))}", x, accuracy=accuracy)


@op(2)
def order(b: Builder) -> Value:
    """Only a stable sort says where equal values go."""
    x = b.tensor(ANY, RANKS)
    axis, is_reversed = b.axis(x), b.chance()
    count = b.between(1, least(x.shape[axis]))
    name, code = b.one_of(
        ("sort", f"sort({axis}, {is_reversed}).values"),
        ("sort", f"sort(dim={axis}, descending={is_reversed}, stable=True).indices"),
        ("topk", f"topk({count}, {axis}, {is_reversed}).values"),
        ("topk", f"topk({count}, {axis}).values"),
        ("kthvalue", f"kthvalue({count}, {axis}).values"),
        ("median", f"median({axis}).values"),
    )
    return b.emit(name, f"{{0}}.{code}", x)
