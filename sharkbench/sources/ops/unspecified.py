"""Where PyTorch does not say what a result is: the entries that are left out, and the parts that are compared."""

import re
from collections.abc import Callable
from typing import Any

# By patterns of names.
LEFT_OUT = {
    "Its results are random.": (
        r"bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal(\..*)?|uniform|rand(n|int)?(_like)?"
        r"|(pca|svd)_lowrank|nn\.functional\.feature_alpha_dropout\.with_train"
    ),
    "Its results are uninitialised memory.": "(new_)?empty(_like|_strided|_permuted)?",
}


def reason_to_leave_out(name: str) -> str | None:
    return next((reason for reason, pattern in LEFT_OUT.items() if re.fullmatch(pattern, name)), None)


def _pointed_to(result: Any, x: Any, dim: int | None = -1) -> Any:
    """Of equal values, any one's index is right. So each index is replaced by the value that it points to."""
    if not isinstance(result, tuple) or not x.ndim:
        return result
    values, indices = result
    return values, x.gather(dim, indices if indices.ndim == x.ndim else indices.unsqueeze(dim))


def _of_eigenvectors(result: Any, *_: Any, **__: Any) -> Any:
    """Their signs are free. They must be orthonormal, and make up the matrix."""
    values, vectors = result
    return values, (vectors * values.unsqueeze(-2)) @ vectors.mT, vectors.mT @ vectors


def _of_singular_vectors(left: Any, values: Any, right: Any) -> Any:
    count = values.shape[-1]
    product = (left[..., :count] * values.unsqueeze(-2)) @ right[..., :count, :]
    return values, product, left.mT @ left, right @ right.mT


# Each takes the result, and then the call's arguments.
SPECIFIED_PARTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("topk", "kthvalue"), lambda result, x, k, dim=-1, *_, **__: _pointed_to(result, x, dim)),
    **dict.fromkeys(("median", "nanmedian", "mode"), lambda result, x, dim=-1, *_, **__: _pointed_to(result, x, dim)),
    "linalg.eigh": _of_eigenvectors,
    "linalg.svd": lambda result, *_, **__: _of_singular_vectors(*result),
    "svd": lambda result, *_, **__: _of_singular_vectors(result.U, result.S, result.V.mT),
}
