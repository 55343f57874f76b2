"""The ops of classical machine learning, as scikit-learn's converter writes them. trees.py has the ensembles."""

import math
from typing import Any

import torch
from torch import Tensor

from sharkbench.translation.table import ML, op
from sharkbench.translation.values import Constant, Untranslatable


def floats(values: Any) -> Tensor:
    return Constant.of(values, "f4").tensor()


def transformed(scores: Tensor, how: str) -> Tensor:
    if how not in ("NONE", "SOFTMAX", "LOGISTIC"):
        raise Untranslatable(f"has the post_transform {how}, which is not translated")
    return scores if how == "NONE" else scores.softmax(-1) if how == "SOFTMAX" else scores.sigmoid()


def labels_of(classes: Tensor, labels: list[int] | None) -> Tensor:
    """Labels that are texts are never served."""
    return Constant.of(labels, "i8").tensor()[classes] if labels else classes


@op("Scaler", domain=ML)
def scaled(x: Tensor, *, offset: list[float], scale: list[float]) -> Tensor:
    return (x.float() - floats(offset)) * floats(scale)


@op("Normalizer", domain=ML)
def normalised(x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = x.float()
    size = (
        x.amax(-1, True) if norm == "MAX" else x.abs().sum(-1, True) if norm == "L1" else (x * x).sum(-1, True).sqrt()
    )
    return torch.where(size == 0, x, x / size)


@op("Binarizer", domain=ML)
def binarised(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x > threshold).to(x.dtype)


@op("Imputer", domain=ML)
def imputed(x: Tensor, *, imputed_value_floats: list[float], replaced_value_float: float = 0.0) -> Tensor:
    is_missing = x.isnan() if math.isnan(replaced_value_float) else x == replaced_value_float
    return torch.where(is_missing, floats(imputed_value_floats), x)


@op("ArrayFeatureExtractor", domain=ML)
def features(x: Tensor, places: Tensor) -> Tensor:
    return torch.atleast_2d(x).index_select(-1, places.reshape(-1))


@op("LinearRegressor", domain=ML)
def regress(
    x: Tensor, *, coefficients: list[float], intercepts: Any = (0.0,), targets: int = 1, post_transform: str = "NONE"
) -> Tensor:
    weights = floats(coefficients).reshape(targets, -1)
    return transformed(torch.atleast_2d(x).float() @ weights.T + floats(intercepts), post_transform)


@op("LinearClassifier", domain=ML)
def classify(
    x: Tensor,
    *,
    coefficients: list[float],
    intercepts: list[float],
    classlabels_ints: list[int] | None = None,
    classlabels_strings: Any = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    if len(intercepts) == 1:
        raise Untranslatable("has one score for two classes, which is not translated")
    scores = regress(x, coefficients=coefficients, intercepts=intercepts, targets=len(intercepts))
    return labels_of(scores.argmax(1), classlabels_ints), transformed(scores, post_transform)
