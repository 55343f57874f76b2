"""Householder's reflections, with LAPACK's signs."""

from typing import Any

import torch
from torch import Tensor

from sharkbench.frontend.graph import aten
from sharkbench.frontend.tracing import repeat
from sharkbench.frontend.workarounds.linalg.matrices import column, columns_of, identity, row, rows_of, with_one_batch
from sharkbench.frontend.workarounds.registry import instead_of


def _reflected(x: Tensor, vector: Tensor, tau: Tensor) -> Tensor:
    return x - tau * vector * (vector * x).sum(-2, keepdim=True)


@instead_of(aten.geqrf.default)
def geqrf(a: Tensor) -> Any:
    rows, columns, count = rows_of(a), columns_of(a), torch.sym_min(*a.shape[-2:])

    def reflect(k: Tensor, a: Tensor, taus: Tensor) -> list[Tensor]:
        below, top = torch.where(rows > k, column(a, k), 0), row(column(a, k), k)
        rest = (below * below).sum(-2, keepdim=True)
        length = (top * top + rest).sqrt()
        beta = torch.where(rest == 0, top, torch.where(top < 0, length, -length))
        tau, below = torch.where(rest == 0, 0, (beta - top) / beta), torch.where(rest == 0, 0, below / (top - beta))
        own = torch.where(rows > k, below, torch.where(rows == k, beta, a))
        later = torch.where(columns > k, _reflected(a, torch.where(rows == k, 1, below), tau), a)
        return [torch.where(columns == k, own, later), torch.where(torch.arange(count) == k, tau.squeeze(-1), taus)]

    return repeat(count, reflect, a.double(), torch.full((*a.shape[:-2], count), 0, dtype=torch.float64))


@instead_of(aten.ormqr.default)
def ormqr(vectors: Tensor, taus: Tensor, x: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    if not left:
        return ormqr(vectors, taus, x.mT, True, not transpose).mT
    (vectors, x), rows, count = with_one_batch(vectors, x), rows_of(x), taus.shape[-1]

    def reflect(k: Tensor, x: Tensor) -> list[Tensor]:
        k = k if transpose else count - 1 - k
        vector = torch.where(rows > k, column(vectors, k), (rows == k).double())
        return [_reflected(x, vector, column(taus, k).unsqueeze(-1).double())]

    return repeat(count, reflect, x)[0]


@instead_of(aten.linalg_householder_product.default)
def householder_product(vectors: Tensor, taus: Tensor) -> Tensor:
    return ormqr(vectors, taus, identity(vectors, *vectors.shape[-2:]))


@instead_of(aten.linalg_qr.default)
def qr(a: Tensor, mode: str = "reduced") -> Any:
    count = a.shape[-2] if mode == "complete" else torch.sym_min(*a.shape[-2:])
    factors, taus = geqrf(a)
    q = a.new_zeros(0) if mode == "r" else ormqr(factors, taus, identity(a, a.shape[-2], count))
    return q, factors[..., :count, :].triu()
