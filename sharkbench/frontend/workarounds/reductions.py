"""Reductions, distances and contractions."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import arguments, aten, shape_of
from sharkbench.frontend.symbols import depends_on_values, is_fixed
from sharkbench.frontend.workarounds.registry import around, instead_of, require_fixed, takes_floats


@around(aten.any.default, aten.any.dim, aten.any.dims)
def any_as_a_count(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE fails on an empty list of axes. And 3.9 lacks `any`, which every softmax of PyTorch's attention holds."""
    x, dims = given["self"], given.get("dim")
    dims = [dims] if isinstance(dims, int) else list(range(x.ndim)) if dims is None else dims
    return x.int().sum(dims, keepdim=given.get("keepdim", False), dtype=torch.int32) > 0 if dims else x


def _may_have_few_values(node: Node) -> bool:
    x, dims, correction, _ = arguments(node).values()
    count = math.prod(shape_of(x)[each] for each in dims or range(len(shape_of(x))))
    return depends_on_values(count) or (count <= (correction or 1) if is_fixed(count) else (correction or 1) > 1)


@around(aten.var.correction, aten.var_mean.correction, when=_may_have_few_values)
def variance(node: Node, given: dict[str, Any]) -> Any:
    """Of too few values it is NaN or infinite, where IREE divides by a negative count."""
    x, dims, correction, _ = given.values()
    x, dims = x.to(torch.promote_types(x.dtype, torch.float32)), list(dims or range(x.ndim))
    count = torch.full((), math.prod(x.shape[each] for each in dims)).to(x.dtype)
    mean = x.sum(dims, keepdim=True) / count
    squares = (x - mean).square().sum(dims, keepdim=given["keepdim"])
    result = squares / (count - (1 if correction is None else correction)).clamp(min=0)
    return result if node.target is aten.var.correction else (result, mean)


@instead_of(aten.dist.default)
def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    return _norm((x - y).reshape(-1), p)


@instead_of(aten._cdist_forward.default)
def cdist(x: Tensor, y: Tensor, p: float, mode: Any) -> Tensor:
    return _norm(x.unsqueeze(-2) - y.unsqueeze(-3), p)


@instead_of(aten._pdist_forward.default)
def pdist(x: Tensor, p: float = 2) -> Tensor:
    require_fixed("number of rows", x.shape[0])
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return _norm(x.index_select(0, first) - x.index_select(0, second), p)


def _norm(rows: Tensor, p: float) -> Tensor:
    if p in (0, 1):
        return (rows.abs() if p else (rows != 0).to(rows.dtype)).sum(-1)
    if math.isinf(p):
        return rows.abs().amax(-1) if p > 0 else rows.abs().amin(-1)
    return rows.abs().pow(p).sum(-1).pow(1 / p)


def _is_lacking(node: Node) -> bool:
    """One row of a dynamic length is wrong, and only as a plain product can it be sealed."""
    if node.target is not aten.addmm.default or not takes_floats(node):
        return True
    rows, length = shape_of(node)
    return rows == 1 and not is_fixed(length)


@around(aten.addbmm.default, aten.addmm.default, aten.addmv.default, when=_is_lacking)
def scaled_products(node: Node, given: dict[str, Any]) -> Tensor:
    x, left, right, beta, alpha = given.values()
    product = (left @ right).sum(0) if node.target is aten.addbmm.default else left @ right
    number = float if x.is_floating_point() else int
    return product * number(alpha) + x * number(beta) if beta else product * number(alpha)
