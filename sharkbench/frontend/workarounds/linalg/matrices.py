"""What the factorisations share. `k` is a loop's round, as a tensor of one value."""

from typing import Any

import torch
from torch import Tensor


def rows_of(a: Tensor) -> Tensor:
    return torch.arange(a.shape[-2])[:, None]


def columns_of(a: Tensor) -> Tensor:
    return torch.arange(a.shape[-1])


def row(a: Tensor, k: Tensor) -> Tensor:
    return a.index_select(-2, k)


def column(a: Tensor, k: Tensor) -> Tensor:
    return a.index_select(-1, k)


def identity(a: Tensor, rows: Any, columns: Any) -> Tensor:
    """With the batch and the type of `a`."""
    return torch.eye(rows, columns, dtype=a.dtype).expand(*a.shape[:-2], rows, columns)


def diagonal(a: Tensor) -> Tensor:
    count = torch.sym_min(*a.shape[-2:])
    return a.flatten(-2).index_select(-1, torch.arange(count) * (a.shape[-1] + 1))


def with_one_batch(*matrices: Tensor) -> list[Tensor]:
    batch = torch.broadcast_shapes(*(each.shape[:-2] for each in matrices))
    return [each.double().expand(*batch, *each.shape[-2:]) for each in matrices]


def first_failure(has_failed: Tensor) -> Tensor:
    """LAPACK's `info`: it counts from 1, and is 0 for none."""
    count = has_failed.shape[-1]
    first = torch.where(has_failed, torch.arange(count) + 1, count + 1).amin(-1)
    return torch.where(first > count, 0, first)
