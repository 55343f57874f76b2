"""Fourier transforms, as matmuls. A long one is split by Cooley and Tukey's rule."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sharkbench.frontend.workarounds.registry import Refusal, require_fixed

# The rows of one matrix: beyond the first number a transform is split if it can be, and beyond the second it must be.
MAX_WHOLE, MAX_FACTOR = 1024, 4096


class Parts(NamedTuple):
    real: Any
    imag: Any


def _turns(rows: int, columns: int, length: int, sign: int, dtype: torch.dtype) -> Parts:
    angles = (torch.arange(rows)[:, None] * torch.arange(columns) % length).double() * (sign * math.tau / length)
    # What is zero but for rounding would leave a real result an imaginary part, and so the wrong angle.
    return Parts(*(torch.where(each.abs() < 1e-15, 0, each).to(dtype) for each in (angles.cos(), angles.sin())))


def _times(x: Parts, by: Parts, times: Callable[[Tensor, Tensor], Tensor]) -> Parts:
    real, imag = times(x.real, by.real), times(x.real, by.imag)
    return Parts(real, imag) if x.imag is None else Parts(real - times(x.imag, by.imag), imag + times(x.imag, by.real))


def _each(x: Parts, change: Callable[[Tensor], Tensor]) -> Parts:
    return Parts(*(part if part is None else change(part) for part in x))


def _along_the_last(x: Parts, length: int, count: int, sign: int) -> Parts:
    """The first `count` values. What `x` lacks of the `length` is zeros."""
    rows, dtype = x.real.shape[-1], x.real.dtype
    factor = max(each for each in range(1, math.isqrt(length) + 1) if not length % each)
    if length <= MAX_WHOLE or factor == 1:
        if length > MAX_FACTOR:
            raise Refusal(f"cannot have a length with the prime factor {length}. Pad it to a power of two, with n=.")
        return _times(x, _turns(rows, count, length, sign, dtype), torch.matmul)
    other = length // factor
    x = _each(x, lambda part: torch.nn.functional.pad(part, [0, length - rows]).unflatten(-1, (factor, other)).mT)
    x = _times(_along_the_last(x, factor, factor, sign), _turns(other, factor, length, sign, dtype), torch.mul)
    x = _along_the_last(_each(x, lambda part: part.mT), other, other, sign)
    return _each(x, lambda part: part.mT.flatten(-2)[..., :count])


def _transform(x: Parts, lengths: dict[int, int], last_count: int, normalisation: int, sign: int) -> Parts:
    """`lengths` is by axis. The last that is named gives `last_count` values."""
    require_fixed("length along the transform", *lengths.values())
    for dim, length in lengths.items():
        count = last_count if dim == list(lengths)[-1] else length
        x = _along_the_last(_each(x, lambda part, dim=dim: part.movedim(dim, -1)), length, count, sign)  # type: ignore[misc]
        x = _each(x, lambda part, dim=dim: part.movedim(-1, dim))  # type: ignore[misc]
    scale = math.prod(lengths.values()) ** (-normalisation / 2)
    return _each(x, lambda part: part * scale) if normalisation else x


def _complex_to_complex(x: Parts, dims: Sequence[int], normalisation: int, is_forward: bool) -> Parts:
    lengths = {dim: x.real.shape[dim] for dim in dims}
    return _transform(x, lengths, lengths[dims[-1]], normalisation, -1 if is_forward else 1) if dims else x


def _real_to_complex(x: Tensor, dims: Sequence[int], normalisation: int, is_one_sided: bool) -> Parts:
    lengths, last = {dim: x.shape[dim] for dim in dims}, x.shape[dims[-1]]
    return _transform(Parts(x, None), lengths, last // 2 + 1 if is_one_sided else last, normalisation, -1)


def _complex_to_real(x: Parts, dims: Sequence[int], normalisation: int, length: int) -> Tensor:
    """Along the last of `dims`, each value stands for its mirror image too."""
    require_fixed("length along the transform", length, x.real.shape[dims[-1]])
    x = _each(x, lambda part: part.narrow(dims[-1], 0, min(part.shape[dims[-1]], length // 2 + 1)))
    steps = torch.arange(x.real.shape[dims[-1]]).view(-1, *[1] * (x.real.ndim - 1 - dims[-1] % x.real.ndim))
    x = _each(x, lambda part: part * (1 + (2 * steps % length > 0)).to(part.dtype))
    return _transform(x, {dim: x.real.shape[dim] for dim in dims} | {dims[-1]: length}, length, normalisation, 1).real


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "_fft_c2c": _complex_to_complex,
    "_fft_c2r": _complex_to_real,
    "_fft_r2c": _real_to_complex,
}
