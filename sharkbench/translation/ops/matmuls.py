"""Products of matrices."""

import torch
from torch import Tensor

from sharkbench.translation.table import op


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return torch.matmul(a, b)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    result = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    result = result if alpha == 1 else result * alpha
    return (result if c is None or not beta else result + (c if beta == 1 else c * beta)).to(a.dtype)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation.replace(" ", ""), *operands).to(operands[0].dtype)


@op("Det")
def determinant(x: Tensor) -> Tensor:
    return torch.linalg.det(x)
