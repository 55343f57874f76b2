"""Substitution, and Cholesky's factorisation."""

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
from sharkbench.frontend.workarounds.registry import instead_of


@instead_of(aten.linalg_solve_triangular.default)
def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    a, b = with_one_batch(a, b)
    rows = rows_of(b)

    def substitute(k: Tensor, x: Tensor) -> list[Tensor]:
        k = a.shape[-1] - 1 - k if upper else k
        solved = row(x, k) if unitriangular else row(x, k) / row(column(a, k), k)
        return [
            torch.where(rows == k, solved, torch.where(rows < k if upper else rows > k, x - column(a, k) * solved, x))
        ]

    return repeat(a.shape[-1], substitute, b)[0]


@instead_of(aten.triangular_solve.default)
def triangular_solve(b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False) -> Any:
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, with_one_batch(a, b)[0]


@instead_of(aten.linalg_cholesky_ex.default)
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    columns = columns_of(a)

    def eliminate(k: Tensor, rest: Tensor) -> list[Tensor]:
        own = column(rest, k) / row(column(rest, k), k).sqrt()
        return [torch.where(columns == k, own, torch.where(columns > k, rest - own * own.mT, rest))]

    lower = repeat(a.shape[-1], eliminate, (a.mT if upper else a).double())[0].tril()
    return lower.mT if upper else lower, first_failure(~(diagonal(lower) > 0))


@instead_of(aten.cholesky_solve.default)
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, upper=False), upper=True)


@instead_of(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    inverse = solve_triangular(factor.mT if upper else factor, identity(factor, *factor.shape[-2:]), upper=False)
    return inverse.mT @ inverse
