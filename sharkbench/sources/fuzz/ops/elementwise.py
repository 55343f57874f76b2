"""Pointwise ops, with broadcasts, scalars and type promotion."""

import torch

from sharkbench.sources.fuzz.builder import (
    ANY,
    BITS,
    BOOL,
    EVERYWHERE,
    FLOATS,
    INTEGERS,
    NONZERO,
    NUMBERS,
    POSITIVE,
    Builder,
    Domain,
    Types,
    accuracy_of,
)
from sharkbench.sources.fuzz.evaluation import HALVES, Rejected, Value
from sharkbench.sources.fuzz.ops import Family

ELEMENTWISE = op = Family()
REALS: Types = (*FLOATS, *HALVES)
TAME, UNIT = Domain(-4, 4), Domain(-0.9, 0.9)
EXACT_FUNCTIONS = {
    **dict.fromkeys(("torch.neg", "torch.abs", "torch.sign", "torch.relu"), NUMBERS),
    **dict.fromkeys(("torch.floor", "torch.ceil", "torch.round", "torch.trunc", "torch.frac", "F.relu6"), REALS),
    "F.hardtanh": REALS,
    "F.hardshrink": REALS,
    "torch.logical_not": ANY,
    "torch.bitwise_not": BITS,
}
FUNCTIONS = {
    **dict.fromkeys(
        ("torch.tanh", "torch.sigmoid", "torch.erf", "torch.erfc", "torch.atan", "torch.asinh"), EVERYWHERE
    ),
    **dict.fromkeys(
        ("F.gelu", "F.silu", "F.mish", "F.softplus", "F.elu", "F.selu", "F.celu", "F.softsign"), EVERYWHERE
    ),
    **dict.fromkeys(("F.hardswish", "F.hardsigmoid", "F.leaky_relu", "F.logsigmoid", "F.softshrink"), EVERYWHERE),
    **dict.fromkeys(("torch.sin", "torch.cos", "torch.sinc", "F.tanhshrink"), Domain(-30, 30)),
    **dict.fromkeys(("torch.exp", "torch.exp2", "torch.expm1", "torch.sinh", "torch.cosh", "torch.i0"), TAME),
    **dict.fromkeys(("torch.log", "torch.log2", "torch.log10", "torch.log1p", "torch.sqrt", "torch.rsqrt"), POSITIVE),
    **dict.fromkeys(("torch.lgamma", "torch.digamma"), POSITIVE),
    **dict.fromkeys(("torch.asin", "torch.acos", "torch.atanh", "torch.tan", "torch.erfinv"), UNIT),
    "torch.reciprocal": NONZERO,
    "torch.logit": Domain(0.1, 0.9),
    "torch.acosh": Domain(1.2),
}
# With the domains of both operands.
FUNCTIONS_OF_TWO = {
    "pow": (Domain(0.1, 4), Domain(-3, 3)),
    "atan2": (NONZERO, EVERYWHERE),
    "hypot": (EVERYWHERE, EVERYWHERE),
    "logaddexp": (EVERYWHERE, EVERYWHERE),
    "xlogy": (EVERYWHERE, POSITIVE),
}


def _other(b: Builder, x: Value, types: Types, domain: Domain = EVERYWHERE) -> Value:
    """A second operand. Some have another type, and some make the result larger than `x`."""
    shape = list(x.shape)
    if b.chance(0.15):
        shape = [b.size(9) if size == 1 else size for size in [1] * b.between(0, 1) + shape]
    return b.broadcast(shape, b.dtype(types) if b.chance(0.2) else x.dtype, domain)


def _binary(b: Builder, name: str, code: str, types: Types, domain: Domain = EVERYWHERE, rounds: bool = False) -> Value:
    """The second operand is a tensor or a Python number."""
    x = b.tensor(types)
    if b.chance(0.3):
        code, operands = code.replace("{1}", str(b.scalar(x, domain))), [x]
    else:
        operands = [x, _other(b, x, types, domain)]
        operands = operands[::-1] if domain is EVERYWHERE and b.chance(0.3) else operands
    return b.emit(name, code, *operands, accuracy=accuracy_of(*operands) if rounds else "exact")


@op(3)
def exact_function(b: Builder) -> Value:
    name = b.one_of(*EXACT_FUNCTIONS)
    return b.emit(name.partition(".")[2], f"{name}({{0}})", b.tensor(EXACT_FUNCTIONS[name]))


@op(5)
def function(b: Builder) -> Value:
    name = b.one_of(*FUNCTIONS)
    x = b.tensor(ANY if name.startswith("torch") and b.chance(0.15) else FLOATS, domain=FUNCTIONS[name])
    return b.emit(name.partition(".")[2], f"{name}({{0}})", x, accuracy="approximate")


@op()
def function_of_two(b: Builder) -> Value:
    name = b.one_of(*FUNCTIONS_OF_TWO)
    x = b.tensor(FLOATS, domain=FUNCTIONS_OF_TWO[name][0])
    other = _other(b, x, FLOATS, FUNCTIONS_OF_TWO[name][1])
    return b.emit(name, f"torch.{name}({{0}}, {{1}})", x, other, accuracy="approximate")


@op(7)
def arithmetic(b: Builder) -> Value:
    name, code = b.one_of(
        *[("add", "{0} + {1}"), ("sub", "{0} - {1}"), ("mul", "{0} * {1}")] * 3,
        ("sub", "{1} - {0}"),
        ("add", "torch.add({0}, {1}, alpha=2)"),
        ("sub", "torch.sub({0}, {1}, alpha=3)"),
    )
    return _binary(b, name, code, ANY if name != "sub" and b.chance(0.2) else NUMBERS, rounds=True)


@op(2)
def divide(b: Builder) -> Value:
    x = b.tensor(NUMBERS)
    code, operands = ("{0} / {1}", [x, _other(b, x, NUMBERS, NONZERO)])
    if b.chance(0.3):
        code, operands = f"{{0}} / {b.scalar(x, NONZERO)}", [x]
    return b.emit("div", code, *operands, accuracy="rounded")


@op(2)
def quotient_or_remainder(b: Builder) -> Value:
    name, code = b.one_of(
        ("floor_divide", "{0} // {1}"),
        ("trunc_divide", "torch.div({0}, {1}, rounding_mode='trunc')"),
        ("remainder", "{0} % {1}"),
        ("fmod", "torch.fmod({0}, {1})"),
    )
    return _binary(b, name, code, (*FLOATS, *INTEGERS), NONZERO, rounds=True)


@op()
def power(b: Builder) -> Value:
    x = b.tensor((*FLOATS, *INTEGERS), domain=Domain(-12, 12))
    exponents = (0, 1, 2, 2, 3, 4, *(-1, -2, 0.5, -0.5, 1.5) * (x.dtype in FLOATS and POSITIVE.holds(x)))
    return b.emit("pow", f"{{0}} ** {b.one_of(*exponents)}", x, accuracy=accuracy_of(x))


@op(2)
def extreme(b: Builder) -> Value:
    name, x = b.one_of("maximum", "minimum", "maximum", "minimum", "fmax", "fmin"), b.tensor(ANY)
    return b.emit(name, f"torch.{name}({{0}}, {{1}})", x, _other(b, x, ANY))


@op(3)
def compare(b: Builder) -> Value:
    return _binary(b, "compare", f"{{0}} {b.one_of('<', '<=', '>', '>=', '==', '!=')} {{1}}", ANY)


@op()
def logical(b: Builder) -> Value:
    x, name = b.tensor(ANY if b.chance(0.3) else BOOL), b.one_of("and", "or", "xor")
    return b.emit("logical", f"torch.logical_{name}({{0}}, {{1}})", x, _other(b, x, ANY))


@op()
def bitwise(b: Builder) -> Value:
    return _binary(b, "bitwise", f"{{0}} {b.one_of('&', '|', '^')} {{1}}", BITS)


@op()
def shift(b: Builder) -> Value:
    return _binary(b, "shift", f"{{0}} {b.one_of('<<', '>>')} {{1}}", INTEGERS, Domain(0, 7))


@op(3)
def where(b: Builder) -> Value:
    x = b.tensor(ANY)
    mask = b.broadcast(x.shape, torch.bool)
    if b.chance(0.4):
        return b.emit("masked_fill", f"{{0}}.masked_fill({{1}}, {b.scalar(x)})", x, mask)
    return b.emit("where", "torch.where({0}, {1}, {2})", mask, *b.rng.sample([x, _other(b, x, ANY)], 2))


@op(2)
def clamp(b: Builder) -> Value:
    x = b.tensor(NUMBERS)
    if b.chance(0.25):
        return b.emit("clamp", "{0}.clamp({1}, {2})", x, *(b.broadcast(x.shape, x.dtype) for _ in range(2)))
    low, high = sorted((b.scalar(x), b.scalar(x)))
    return b.emit("clamp", f"{{0}}.clamp({b.one_of(f'{low}, {high}', f'min={low}', f'max={high}')})", x)


@op()
def of_three(b: Builder) -> Value:
    name, x = b.one_of("lerp", "addcmul", "addcdiv"), b.tensor(FLOATS)
    others = b.broadcast(x.shape, x.dtype), b.broadcast(x.shape, x.dtype, NONZERO)
    return b.emit(name, f"torch.{name}({{0}}, {{1}}, {{2}})", x, *others, accuracy="rounded")


@op()
def copysign(b: Builder) -> Value:
    x = b.tensor(REALS)
    return b.emit("copysign", "torch.copysign({0}, {1})", x, b.broadcast(x.shape, x.dtype, NONZERO))


@op(4)
def cast(b: Builder) -> Value:
    """A value that its new type cannot hold gives an undefined result."""
    x = b.tensor(ANY)
    dtype = b.one_of(*(each for each in (b.dtype(ANY), b.dtype(ANY), b.one_of(*ANY)) if each != x.dtype))
    if dtype in INTEGERS and not Domain(torch.iinfo(dtype).min, torch.iinfo(dtype).max).holds(x):
        raise Rejected("It is out of range.")
    if dtype in HALVES and not all(each.to(dtype).double().equal(each.double()) for each in x.tensors):
        raise Rejected("A compiler may skip a rounding that is undone later.")
    return b.emit("to", f"{{0}}.to({dtype})", x)


@op()
def constant(b: Builder) -> Value:
    """Made from a shape alone, and then mixed into the tensor that has it."""
    x = b.tensor(NUMBERS, (1, 2, 3, 4))
    name, code = b.one_of(
        ("arange", "torch.arange({0}.shape[-1], dtype={0}.dtype)"),
        ("arange", "torch.arange({0}.shape[-1], 0, -1)"),
        ("full_like", f"torch.full_like({{0}}, {b.scalar(x)})"),
        ("eye", "torch.eye({0}.shape[-2], {0}.shape[-1], dtype={0}.dtype)"),
        ("linspace", "torch.linspace(-1, 2, {0}.shape[-1])"),
    )
    made = b.emit(name, code, x, accuracy="rounded" if name == "linspace" else "exact")
    name, sign = b.one_of(("add", "+"), ("mul", "*"))
    return b.emit(name, f"{{0}} {sign} {{1}}", x, made, accuracy=accuracy_of(x, made))
