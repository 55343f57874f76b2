"""Elementwise ops. The harder ones become the named op `elementwise`, whose kernel has the function as scalar code."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx import Node

from sharkbench.frontend.graph import Graph, aten, dtype_of, is_plain_float, shape_of
from sharkbench.frontend.named_ops import ELEMENTWISE
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.workarounds.registry import (
    around,
    at_capture,
    editing,
    instead_of,
    name_of,
    op_of,
    takes_float64,
    takes_floats,
)

# A turn as a sum. The first two parts have so few bits that their multiples are exact in fp32.
TURN = (201 / 32, 127 / 65_536, math.tau - 201 / 32 - 127 / 65_536)
# Turns are taken away in two lots, so that neither count has too many bits. A masked position's angle runs to millions.
MANY_TURNS = 4096
MAX_FREQUENCIES = 4096
POLYNOMIALS = (
    *(f"{kind}chebyshev_polynomial_{letter}" for kind in ("", "shifted_") for letter in "tuvw"),
    "hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p",
)  # fmt: skip
BESSEL = [f"{kind}{n}" for kind in ("bessel_j", "bessel_y", "modified_bessel_i", "modified_bessel_k") for n in (0, 1)]
SPECIAL = (
    *POLYNOMIALS, *BESSEL, "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "spherical_bessel_j0", "airy_ai",
    "erfcx", "i0e", "i1", "i1e", "ndtri", "zeta",
)  # fmt: skip
LACKING = (
    *(f"special_{name}" for name in SPECIAL), "copysign", "digamma", "erfc", "erfinv", "exp2", "gcd", "hypot", "i0",
    "igamma", "igammac", "lcm", "lgamma", "nextafter",
)  # fmt: skip
INEXACT = ("acosh", "asinh", "atan", "atan2", "atanh", "log10", "sinc", "sinh", "tan")
ELEMENTARY = (
    "acos", "asin", "cos", "cosh", "erf", "exp", "expm1", "log", "log1p", "log2",
    "sigmoid", "sin", "tanh",
)  # fmt: skip
POWERS = (aten.pow.Scalar, aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor)


def _overloads(*names: str) -> list[Any]:
    """Those that take tensors or numbers, and write to none."""
    every = (getattr(getattr(aten, name), each) for name in names for each in getattr(aten, name).overloads())
    return [op for op in every if not op._schema.is_mutable and str(op._schema.returns[0].type) == "Tensor"]


def apply(function: str, *operands: Any, dtype: torch.dtype | None = None) -> Tensor:
    """In at least 32 bits."""
    dtype = dtype or operands[0].dtype
    dtype = torch.promote_types(dtype, torch.float32 if dtype.is_floating_point else torch.int32)
    tensors = [each.to(dtype) if isinstance(each, Tensor) else torch.full((), each, dtype=dtype) for each in operands]
    return ELEMENTWISE(*[*torch.broadcast_tensors(*tensors), None][:2], function)


def _by_its_name(node: Node, given: dict[str, Any]) -> Tensor:
    return apply(name_of(node), *given.values(), dtype=dtype_of(node))


@around(*_overloads(*LACKING))
def special_functions(node: Node, given: dict[str, Any]) -> Tensor:
    return _by_its_name(node, given)


@around(*_overloads(*INEXACT))
def inexact_functions(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE's formulas lose digits, mostly near zero or far from it. Its atan2(0, 0) is NaN, and log10 does not link."""
    return _by_its_name(node, given)


@around(*_overloads(*ELEMENTARY), when=takes_float64)
def functions_in_float64(node: Node, given: dict[str, Any]) -> Tensor:
    """Left to IREE, these are computed in fp32."""
    return _by_its_name(node, given)


@around(*_overloads("_log_softmax", "_softmax", "elu", "gelu"), when=takes_float64)
def activations_in_float64(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE would spell them out in functions that it has for fp32 alone."""
    first, *others = given
    return decomposition_table[op_of(node)](given[first], **{name: given[name] for name in others})


@editing(*POWERS, aten.exp.default, when=lambda node: is_plain_float(node) and is_fixed(*shape_of(node)))
def constant_frequencies(graph: Graph, node: Node) -> Any:
    """PyTorch works them out. IREE's last bit may differ, and that moves a padded position's angle by radians."""
    value = graph.constant(node) if math.prod(shape_of(node)) <= MAX_FREQUENCIES else None
    return NotImplemented if value is None else graph.weight(node.name, value.contiguous())


def _is_hard_power(node: Node) -> bool:
    is_small = node.target is aten.pow.Tensor_Scalar and node.args[1] in (2, 3)
    return not (is_small and dtype_of(node) == torch.float32)


@around(*POWERS, when=_is_hard_power)
def powers(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE lacks them for integers, and takes those of floats through a logarithm, so 10 ** 5 is not 100000."""
    base, exponent = given.values()
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return base.sqrt() if exponent > 0 else base.rsqrt()
    return _by_its_name(node, given)


@around(aten.div.Tensor_mode, aten.div.Scalar_mode)
def rounded_division(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE divides integers as floats, and floors a quotient of floats that is already rounded."""
    x, divisor, mode = given.values()
    if mode is None or (mode == "trunc" and takes_floats(node)):
        return (x / divisor).trunc() if mode else x / divisor
    return apply(f"{mode}_divide", x, divisor, dtype=dtype_of(node))


@around(*_overloads("fmod", "remainder"))
def remainders(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE lacks `fmod` by a number, and gives NaN by infinity. By an integer of zero it would stop the process."""
    return _by_its_name(node, given)


@around(*_overloads("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__rshift__"))
def shifts(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE lacks << and >>, and its shift by all of the bits, or by a negative count, is undefined."""
    dtype, last = dtype_of(node), torch.iinfo(dtype_of(node)).bits - 1
    x, count = (each if isinstance(each, Tensor) else torch.full((), each, dtype=dtype) for each in given.values())
    is_long = (count < 0) | (count > last)
    if "left" in str(node.target) or "lshift" in str(node.target):
        return torch.where(is_long, 0, aten.bitwise_left_shift.Tensor(x, count & last))
    return aten.bitwise_right_shift.Tensor(x, torch.where(is_long, last, count))


@instead_of(aten.neg.default, when=lambda node: not takes_floats(node))
def negate_integers(x: Tensor) -> Tensor:
    """IREE multiplies by -1.0, in fp32."""
    return x * -1


@at_capture(aten.sinc.default)
def whole_sinc(x: Tensor) -> Any:
    """It stays one op. Spelt out, it would get IREE's sine, which has no right digit near a zero."""
    return NotImplemented


@at_capture(aten.linspace.default)
def linspace_of_integers(start: Any, end: Any, steps: int, **options: Any) -> Tensor:
    """PyTorch's own form does not cut the ends to whole numbers first, as its kernel does."""
    dtype = options.get("dtype")
    ends = (start, end) if dtype is None or dtype.is_floating_point or dtype.is_complex else (int(start), int(end))
    return decomposition_table[aten.linspace.default](*ends, steps, **options)


@instead_of(aten.polygamma.default)
def polygamma(n: int, x: Tensor) -> Tensor:
    if n < 2:
        return apply("trigamma" if n else "digamma", x)
    return torch.special.zeta(n + 1, x) * float((-1) ** (n + 1) * math.factorial(n))


@instead_of(aten.frexp.Tensor)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    return apply("frexp_mantissa", x), apply("frexp_exponent", x)


@instead_of(aten.ldexp.Tensor)
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """IREE's power of two is not exact."""
    return x * exponent.exp2()


@around(aten.sign.default, aten.sgn.default, aten.trunc.default, when=takes_floats)
def signs_by_comparing(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE spells these out with a comparison that it gets wrong for a constant, so that trunc(1.0) is -1."""
    x = given["self"]
    if node.target is aten.trunc.default:
        return torch.where(x < 0, x.ceil(), x.floor())
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@instead_of(aten.signbit.default)
def signbit(x: Tensor) -> Tensor:
    return (torch.ones_like(x).copysign(x) if x.is_floating_point() else x) < 0


@instead_of(aten.angle.default)
def angle(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@at_capture(aten.eye.default, aten.eye.m)
def eye(rows: int, columns: int | None = None, *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    """PyTorch's own form has a constant of bools that IREE cannot take."""
    on_diagonal = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return on_diagonal.to(dtype or torch.get_default_dtype())


@editing(aten.sin.default, aten.cos.default, when=lambda node: is_plain_float(node.args[0]))
def reduce_angles(graph: Graph, node: Node) -> Node:
    """IREE's sine loses a digit for each digit of the angle, and a rotary embedding's angles run to thousands."""
    node.update_arg(0, graph.inline(node, _within_a_turn, node.all_input_nodes[0]))
    return node


def _within_a_turn(angle: Tensor) -> Tensor:
    turns = torch.floor(angle * (1 / math.tau) + 0.5)
    many = torch.floor(turns * (1 / MANY_TURNS) + 0.5) * MANY_TURNS
    for part in TURN[:2]:
        angle = angle - many * part - (turns - many) * part
    return angle - turns * TURN[2]
