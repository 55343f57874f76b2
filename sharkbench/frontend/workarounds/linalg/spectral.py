"""Singular values and symmetric eigenproblems, by one-sided Jacobi rotations. A vector's sign may not be LAPACK's."""

from typing import Any

import torch
from torch import Tensor

from sharkbench.frontend.graph import aten
from sharkbench.frontend.tracing import repeat, repeat_while
from sharkbench.frontend.workarounds.linalg.matrices import columns_of, diagonal, identity
from sharkbench.frontend.workarounds.linalg.qr import qr
from sharkbench.frontend.workarounds.registry import instead_of

# Two columns are orthogonal once the cosine between them is below this.
TOLERANCE, MAX_SWEEPS = 1e-14, 30
# The exponential is squared so many times. Its difference from the identity loses nothing by too many.
SQUARINGS = 48


def _orthogonalised(a: Tensor, descending: bool, needs_rotation: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Its columns' lengths in order, those columns, and the rotation. Round r pairs each column i with r - i."""
    (height, count), columns = a.shape[-2:], columns_of(a)

    def rotate(number: Tensor, quiet: Tensor, both: Tensor) -> list[Tensor]:
        partners = (number - columns) % count
        other = both.index_select(-1, partners)
        own_top, other_top = both[..., :height, :], other[..., :height, :]
        own, others, shared = (
            each.sum(-2, keepdim=True) for each in (own_top * own_top, other_top * other_top, own_top * other_top)
        )
        is_due = (shared * shared > TOLERANCE**2 * own * others) & (partners != columns)
        ratio = (others - own) / (2 * shared)
        size = 1 / (ratio.abs() + (1 + ratio * ratio).sqrt())
        tangent = torch.where(is_due, torch.where((ratio < 0) | ((ratio == 0) & (partners < columns)), -size, size), 0)
        quiet = torch.where(is_due.sum() > 0, 0, quiet + 1)
        goes_on = (quiet < count) & (number < MAX_SWEEPS * count)
        return [goes_on.reshape(()), number + 1, quiet, (both - tangent * other) / (1 + tangent * tangent).sqrt()]

    zero, first = (
        torch.zeros(1, dtype=torch.int64),
        torch.cat([a, identity(a, count, count)], -2) if needs_rotation else a,
    )
    both = repeat_while(rotate, zero, zero, first)[-1]
    lengths, order = both[..., :height, :].square().sum(-2).sqrt().sort(-1, descending)
    both = both.gather(-1, order.unsqueeze(-2).expand(both.shape))
    return lengths, both[..., :height, :], both[..., height:, :]


@instead_of(aten._linalg_svd.default)
def svd(a: Tensor, full_matrices: bool = False, needs_vectors: bool = True, *, driver: Any = None) -> Any:
    if a.shape[-2] < a.shape[-1]:
        right, values, left = svd(a.mT, full_matrices, needs_vectors)
        return (left.mT, values, right.mT) if needs_vectors else (left, values, right)
    values, columns, rotation = _orthogonalised(a.double(), True, needs_vectors)
    if not needs_vectors:
        return a.new_zeros(0), values, a.new_zeros(0)
    # Unlike dividing by the lengths, this also gives vectors for those that are zero or missing.
    left, triangle = qr(columns, "complete" if full_matrices else "reduced")
    return left, values, torch.where(diagonal(triangle).unsqueeze(-2) < 0, -rotation, rotation).mT


def _symmetric(a: Tensor, triangle: str = "L") -> Tensor:
    lower = (a if triangle.upper() == "L" else a.mT).double()
    return lower.tril() + lower.tril(-1).mT


@instead_of(aten._linalg_eigh.default)
def eigh(a: Tensor, triangle: str = "L", needs_vectors: bool = True) -> Any:
    """A shift makes every eigenvalue positive, and so a singular value."""
    a = _symmetric(a, triangle)
    shift = 2 * a.square().sum([-2, -1], keepdim=True).sqrt()
    lengths, _, rotation = _orthogonalised(a + shift * identity(a, *a.shape[-2:]), False, needs_vectors)
    return lengths - shift.squeeze(-1), rotation if needs_vectors else a.new_zeros(0)


@instead_of(aten.linalg_pinv.atol_rtol_tensor)
def pseudoinverse(a: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    if a.shape[-2] < a.shape[-1]:
        return pseudoinverse(a.mT, atol=atol, rtol=rtol).mT
    values, columns, rotation = _orthogonalised(_symmetric(a) if hermitian else a.double(), True, True)
    atol = torch.zeros(()) if atol is None else atol
    rtol = torch.where(atol > 0, 0, torch.finfo(a.dtype).eps * a.shape[-2]) if rtol is None else rtol
    least = torch.maximum(atol.unsqueeze(-1).double(), rtol.unsqueeze(-1) * values[..., :1])
    return (rotation * torch.where(values > least, 1 / values.square(), 0).unsqueeze(-2)) @ columns.mT


@instead_of(aten.linalg_polar.default)
def polar_decomposition(a: Tensor) -> Any:
    left, values, right = svd(a)
    return left @ right, (right.mT * values.unsqueeze(-2)) @ right


@instead_of(aten.linalg_matrix_sqrth.default)
def square_root(a: Tensor) -> Tensor:
    values, vectors = eigh(a)
    return (vectors * values.clamp(min=0).sqrt().unsqueeze(-2)) @ vectors.mT


@instead_of(aten.linalg_matrix_exp.default)
def matrix_exponential(a: Tensor) -> Tensor:
    small = a.double() * 2.0**-SQUARINGS
    (change,) = repeat(SQUARINGS, lambda _, each: [2 * each + each @ each], small + small @ small / 2)
    return change + identity(a, *a.shape[-2:])
