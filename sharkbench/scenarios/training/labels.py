"""The labels that each task trains on: their type and shape, and seeded ones for a batch."""

from typing import Any

import numpy as np

from sharkbench.core.signature import Arrays, TensorSpec
from sharkbench.core.tasks import TRAINED_TASKS
from sharkbench.core.training import LABELS

IGNORED = -100
MASKED_SHARE = 0.15


def labels_spec(task: str, config: Any, inputs: Arrays, classes: int) -> TensorSpec:
    """`classes` is the width of the model's logits."""
    main = next(iter(inputs.values()))
    if TRAINED_TASKS[task] != "rows":
        return TensorSpec(LABELS, "int64", main.shape[:2], (IGNORED, classes - 1))
    if classes == 1:
        return TensorSpec(LABELS, "float32", main.shape[:1])
    if getattr(config, "problem_type", None) in ("regression", "multi_label_classification"):
        return TensorSpec(LABELS, "float32", (len(main), classes))
    return TensorSpec(LABELS, "int64", main.shape[:1], (IGNORED, classes - 1))


def draw_labels(task: str, spec: TensorSpec, inputs: Arrays, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if not spec.value_range:
        return rng.random(spec.shape, np.float32)
    kind, drawn = TRAINED_TASKS[task], rng.integers(0, spec.value_range[1], spec.shape, endpoint=True)
    if kind == "rows":
        return drawn
    counts = inputs.get("attention_mask", np.ones(spec.shape)) != 0
    if kind == "masked tokens":
        order = np.where(counts, rng.random(spec.shape), np.inf)
        counts &= order <= np.maximum(order.min(1, keepdims=True), MASKED_SHARE)
    return np.where(
        counts, np.minimum(inputs["input_ids"], spec.value_range[1]) if kind == "next tokens" else drawn, IGNORED
    )
