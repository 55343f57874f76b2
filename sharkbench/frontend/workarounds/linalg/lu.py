"""Gaussian elimination with partial pivoting, and the solvers, inverses and determinants that follow."""

from typing import Any

import torch
from torch import Tensor

from sharkbench.frontend.graph import aten
from sharkbench.frontend.tracing import repeat
from sharkbench.frontend.workarounds.linalg.matrices import (
    column,
    columns_of,
    diagonal,
    first_failure,
    identity,
    row,
    rows_of,
    with_one_batch,
)
from sharkbench.frontend.workarounds.linalg.triangular import solve_triangular
from sharkbench.frontend.workarounds.registry import instead_of


def _swapped(a: Tensor, k: Tensor, other: Tensor) -> Tensor:
    rows = rows_of(a)
    return a.gather(-2, torch.where(rows == k, other, torch.where(rows == other, k, rows)).expand(a.shape))


def _eliminated(a: Tensor, count: Any) -> Any:
    """Its first `count` columns, and the pivots."""
    rows, columns = rows_of(a), columns_of(a)

    def eliminate(k: Tensor, a: Tensor, pivots: Tensor) -> list[Tensor]:
        best = torch.where(rows >= k, column(a, k).abs(), -1).argmax(-2, keepdim=True)
        a = _swapped(a, k, best)
        own, pivot = column(a, k), row(column(a, k), k)
        factors = torch.where(pivot == 0, own, own / pivot)
        below = torch.where(columns == k, factors, torch.where(columns > k, a - factors * row(a, k), a))
        return [torch.where(rows > k, below, a), torch.where(torch.arange(count) == k, best.squeeze(-1) + 1, pivots)]

    return repeat(count, eliminate, a.double(), torch.full((*a.shape[:-2], count), 0))


@instead_of(aten.linalg_lu_factor_ex.default)
def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    factors, pivots = _eliminated(a, torch.sym_min(*a.shape[-2:]))
    return factors, pivots, first_failure(diagonal(factors) == 0)


def _permutation(factors: Tensor, pivots: Tensor) -> Tensor:
    def swap(k: Tensor, order: Tensor) -> list[Tensor]:
        # The pivots may be a caller's, and must not lead outside.
        return [_swapped(order, k, (column(pivots.long(), k) - 1).clamp(0, factors.shape[-2] - 1).unsqueeze(-1))]

    rows = rows_of(factors)
    return (repeat(pivots.shape[-1], swap, rows.expand(*pivots.shape[:-1], -1, -1))[0].mT == rows).double()


@instead_of(aten.lu_unpack.default)
def lu_unpack(factors: Tensor, pivots: Tensor, unpacks_data: bool = True, unpacks_pivots: bool = True) -> Any:
    count, nothing = torch.sym_min(*factors.shape[-2:]), factors.new_zeros(0)
    lower = factors[..., :count].tril(-1) + identity(factors, factors.shape[-2], count)
    data = (lower, factors[..., :count, :].triu()) if unpacks_data else (nothing, nothing)
    return _permutation(factors, pivots) if unpacks_pivots else nothing, *data


@instead_of(aten.linalg_lu.default)
def lu(a: Tensor, *, pivot: bool = True) -> Any:
    return lu_unpack(*lu_factor(a)[:2])


@instead_of(aten.linalg_lu_solve.default)
def lu_solve(factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    if not left:
        return lu_solve(factors, pivots, b.mT, adjoint=not adjoint).mT
    order = _permutation(factors, pivots)
    if adjoint:
        half = solve_triangular(factors.mT, b, upper=False)
        return order @ solve_triangular(factors.mT, half, upper=True, unitriangular=True)
    half = solve_triangular(factors, order.mT @ b.double(), upper=False, unitriangular=True)
    return solve_triangular(factors, half, upper=True)


@instead_of(aten._linalg_solve_ex.default)
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    square, sides = with_one_batch(a if left else a.mT, b.unsqueeze(-1) if is_vector else b if left else b.mT)
    both, pivots = _eliminated(torch.cat([square, sides], -1), a.shape[-1])
    factors = both[..., : a.shape[-1]]
    x = solve_triangular(factors, both[..., a.shape[-1] :], upper=True)
    if square.shape != a.shape:
        factors, pivots, _ = lu_factor(a)
    return x if left else x.mT, factors, pivots, first_failure(diagonal(factors) == 0)


@instead_of(aten.linalg_inv_ex.default)
def inverse(a: Tensor, *, check_errors: bool = False) -> Any:
    x, _, _, info = solve(a, identity(a, *a.shape[-2:]))
    return x, info


def _signed_diagonal(factors: Tensor, pivots: Tensor) -> Tensor:
    return torch.where(pivots == columns_of(factors) + 1, diagonal(factors), -diagonal(factors))


@instead_of(aten._linalg_det.default)
def determinant(a: Tensor) -> Any:
    """IREE's own swaps no rows, and so divides by zero."""
    factors, pivots, _ = lu_factor(a)
    return _signed_diagonal(factors, pivots).prod(-1), factors, pivots


@instead_of(aten._linalg_slogdet.default)
def log_determinant(a: Tensor) -> Any:
    factors, pivots, _ = lu_factor(a)
    values = _signed_diagonal(factors, pivots)
    return values.sign().prod(-1), values.abs().log().sum(-1), factors, pivots
