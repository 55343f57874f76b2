"""Ensembles of decision trees. All trees go down a level at once, and a leaf leads to itself."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sharkbench.translation.ops.classical import labels_of, transformed
from sharkbench.translation.table import ML, op
from sharkbench.translation.values import Constant, Untranslatable

# For each test, whether it holds for a value that is less than its threshold, equal to it, or greater.
TESTS = {
    "BRANCH_LEQ": (1, 1, 0),
    "BRANCH_LT": (1, 0, 0),
    "BRANCH_GTE": (0, 1, 1),
    "BRANCH_GT": (0, 0, 1),
    "BRANCH_EQ": (0, 1, 0),
    "BRANCH_NEQ": (1, 0, 1),
    "LEAF": (0, 0, 0),
}
AGGREGATES = {"SUM": torch.sum, "AVERAGE": torch.mean}


def _values(settings: dict[str, Any], name: str) -> np.ndarray:
    given = settings.get(f"{name}_as_tensor")
    return np.asarray(given.array if given else settings.get(name, 0), np.float32)


def _leaves(x: Tensor, settings: dict[str, Any], kind: str, width: int) -> Tensor:
    """What each row's leaf in each tree adds to each target."""
    trees, modes = settings["nodes_treeids"], settings["nodes_modes"]
    places = {key: place for place, key in enumerate(zip(trees, settings["nodes_nodeids"], strict=True))}
    takes_missing = settings.get("nodes_missing_value_tracks_true") or [0] * len(trees)
    ways = (settings["nodes_falsenodeids"], settings["nodes_truenodeids"])
    # For each node, the next one for a value that is less, equal, greater or NaN.
    following = np.array(
        [
            [
                at if mode == "LEAF" else places[tree, ways[holds][at]]
                for holds in (*TESTS[mode], int(missing or mode == "BRANCH_NEQ"))
            ]
            for at, (tree, mode, missing) in enumerate(zip(trees, modes, takes_missing, strict=True))
        ]
    )
    weights = np.zeros((len(trees), width), np.float32)
    owners = [places[key] for key in zip(settings[f"{kind}_treeids"], settings[f"{kind}_nodeids"], strict=True)]
    np.add.at(weights, (owners, settings[f"{kind}_ids"]), _values(settings, f"{kind}_weights"))
    reached = np.unique(trees, return_index=True)[1]
    tables = (reached, following.reshape(-1), settings["nodes_featureids"], _values(settings, "nodes_values"), weights)
    roots, steps, features, thresholds, leaves = (Constant.of(each).tensor() for each in tables)
    x = torch.atleast_2d(x).float()
    nodes = roots.expand(x.shape[0], -1)
    while not np.array_equal(below := np.unique(following[reached]), reached):
        value, threshold, reached = x.gather(1, features[nodes]), thresholds[nodes], below
        nodes = steps[
            nodes * 4 + torch.where(value.isnan(), 3, (value >= threshold).long() + (value > threshold).long())
        ]
    return leaves[nodes]


@op("TreeEnsembleRegressor", domain=ML)
def regress(
    x: Tensor, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **settings: Any
) -> Tensor:
    if aggregate_function not in AGGREGATES:
        raise Untranslatable(f"has the aggregate_function {aggregate_function}, which is not translated")
    total = AGGREGATES[aggregate_function](_leaves(x, settings, "target", n_targets), 1)
    return transformed(total + Constant.of(_values(settings, "base_values")).tensor(), post_transform)


@op("TreeEnsembleClassifier", domain=ML)
def classify(x: Tensor, *, post_transform: str = "NONE", **settings: Any) -> tuple[Tensor, Tensor]:
    """Two classes may share one score: a probability if no leaf's is negative, and else a margin."""
    labels = settings.get("classlabels_int64s")
    count, base = len(labels or settings["classlabels_strings"]), _values(settings, "base_values")
    scores = _leaves(x, settings, "class", count).sum(1)
    if count != 2 or len(set(settings["class_ids"])) != 1:
        scores = scores + Constant.of(base).tensor()
        return labels_of(scores.argmax(1), labels), transformed(scores, post_transform)
    own, is_probability = scores.sum(1) + float(base.reshape(-1)[-1]), (_values(settings, "class_weights") >= 0).all()
    both = torch.stack([1 - own if is_probability else -own, own], 1)
    return labels_of((own > 0.5 * float(is_probability)).long(), labels), both if is_probability else transformed(
        both, post_transform
    )
