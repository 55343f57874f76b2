"""Our scalar code for elementwise functions, against PyTorch in float64 over each one's whole range."""

import math

import numpy as np
import pytest
import scipy.special
import torch

from sharkbench.compiler.kernels.portable.elementwise.scalar import FUNCTIONS
from sharkbench.frontend.named_ops import ELEMENTWISE
from tests.compiled import call, compiled
from tests.support import Function

OF_INTEGERS = ("gcd", "lcm", "lowest_byte", "trunc_divide")
OF_TWO = ("atan2", "copysign", "floor_divide", "fmod", "hypot", "igamma", "igammac", "pow", "remainder", "special_zeta")
# These have zeros away from the origin, near which only the absolute error can be small.
WAVES = ("airy", "bessel_j", "bessel_y", "digamma", "igamma", "lgamma", "polynomial", "sinc", "zeta")
GENERATOR = torch.Generator().manual_seed(0)
SIZES = torch.logspace(-6, 1.5, 300) * (1 + torch.rand(300, generator=GENERATOR) / 50)


def arguments(name):
    x = torch.cat([SIZES, -SIZES, torch.tensor([math.nan])])
    if "polynomial" in name:
        return x.clamp(-2, 2), (torch.arange(len(x)) % 9 - 1).float()
    if name in ("special_zeta", "trigamma"):  # Below zero, rounding the argument decides the result.
        x = x.abs() + 1.1 * (name == "special_zeta")
    other = (torch.rand(len(x), generator=GENERATOR) * 10 + 0.1) * (1 if name == "special_zeta" else x.flip(0).sign())
    return x, other if name in OF_TWO else None


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-11)])
def test_functions_of_floats(tmp_path, dtype, tolerance):
    compiled(Function(lambda _, x: x.lgamma()), (SIZES,), tmp_path)  # It imports them all.
    names = sorted(FUNCTIONS.keys() - {*OF_INTEGERS, "nextafter"})
    given = [arguments(name) for name in names]

    def results(tensors, dtype):
        remaining = (each.to(dtype) for each in tensors)
        pairs = [(next(remaining), None if y is None else next(remaining)) for _, y in given]
        return [ELEMENTWISE(*pair, name) for pair, name in zip(pairs, names, strict=True)]

    def in_two_parts(_, *tensors):
        """Only fp32 leaves a module."""
        return [part for each in results(tensors, dtype) for part in (each.float(), (each - each.float()).float())]

    inputs = [each for pair in given for each in pair if each is not None]
    found, wrong = call(compiled(Function(in_two_parts), inputs, tmp_path), *inputs), {}
    for name, high, low, wanted in zip(names, found[::2], found[1::2], results(inputs, torch.float64), strict=True):
        if name == "special_airy_ai":  # PyTorch's own is off in the sixth digit.
            wanted = torch.from_numpy(scipy.special.airy(arguments(name)[0].double().numpy())[0])
        # PyTorch's own Bessel functions of the first two kinds are right to about seven digits.
        own = max(tolerance, 1e-6) if any(each in name for each in ("bessel_j", "bessel_y", "trigamma")) else tolerance
        usable = ~((wanted.abs() > 1e37) & wanted.isfinite()).numpy()
        least = own if any(each in name for each in WAVES) else 1e-30
        total = high.astype(np.float64) + np.nan_to_num(low, posinf=0, neginf=0)
        if (is_off := ~np.isclose(total, wanted, own, least, equal_nan=True) & usable).any():
            wrong[name] = total[is_off][:3], wanted.numpy()[is_off][:3]
    assert not wrong


def test_the_tangent_of_any_angle(tmp_path):
    x = torch.logspace(0, 38, 500) * torch.tensor([1, -1]).repeat(250)
    (found,) = call(compiled(Function(lambda _, x: x.tan()), (x,), tmp_path), x)
    np.testing.assert_allclose(found, x.double().tan(), rtol=1e-5)


def test_a_division_by_zero_does_not_stop_the_process(tmp_path):
    x, y = torch.tensor([7, -(2**63), 5]), torch.tensor([2, -1, 3])
    module = compiled(Function(lambda _, x, y: (x // y, x % y)), (x, y.abs()), tmp_path)
    assert [each.tolist() for each in call(module, x, y * torch.tensor([0, 1, 1]))] == [[0, -(2**63), 1], [0, 0, 2]]
