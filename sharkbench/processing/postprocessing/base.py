"""What the postprocessors share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sharkbench.core.case import require_count
from sharkbench.core.signature import Arrays
from sharkbench.core.tasks import EMBEDDING_TYPES
from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece

DEFAULT_TOP_K, MAX_TOP_K, MAX_CANDIDATE_LABELS = 5, 1_000_000, 10_000
HYPOTHESIS, BLANK = "This example is {}.", "{}"


@dataclass(frozen=True)
class PostprocessOptions:
    top_k: int | None = None
    threshold: float = 0.5
    embedding_type: str = "float32"
    candidate_labels: Any = None
    hypothesis_template: str = HYPOTHESIS
    multi_label: bool = False

    def __post_init__(self) -> None:
        require_count("top_k", self.top_k, MAX_TOP_K)
        if not isinstance(self.threshold, (int, float)) or not 0 <= self.threshold <= 1:
            raise RequestError(f"--threshold must be a number from 0 to 1, not {self.threshold!r}.")
        if self.embedding_type not in EMBEDDING_TYPES:
            raise RequestError(f"There is no --embedding-type {self.embedding_type}. Use {', '.join(EMBEDDING_TYPES)}.")
        if self.candidate_labels is not None:
            self._require_labels()
        elif self.multi_label or self.hypothesis_template != HYPOTHESIS:
            raise RequestError("--hypothesis-template and --multi-label go with --candidate-label. Add some.")

    @property
    def hypotheses(self) -> list[str]:
        return [self.hypothesis_template.replace(BLANK, label) for label in self.candidate_labels]

    def _require_labels(self) -> None:
        labels = self.candidate_labels
        is_list = isinstance(labels, (list, tuple)) and all(isinstance(each, str) and each.strip() for each in labels)
        if not is_list or not 0 < len(set(labels)) == len(labels) <= MAX_CANDIDATE_LABELS:
            raise RequestError(
                f"The candidate labels are a list of 1 to {MAX_CANDIDATE_LABELS:,} different words or phrases, as in "
                "candidate_labels=['sport', 'politics']."
            )
        if not isinstance(self.hypothesis_template, str) or BLANK not in self.hypothesis_template:
            raise RequestError(f"--hypothesis-template needs {BLANK} where the label goes, as in {HYPOTHESIS!r}.")


@dataclass(frozen=True)
class Prediction:
    """`answer` is for people and JSON, and `arrays` for an .npz file. Those in `ragged` have sizes of their own."""

    answer: dict[str, Any]
    arrays: Arrays
    ragged: tuple[str, ...] = ()
    embedding: np.ndarray | None = None


Postprocessor = Callable[[Context, Item, list[Piece], PostprocessOptions], Prediction]


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def averaged(pieces: list[Piece], output: str) -> np.ndarray:
    """A recording's windows count by their lengths."""
    if len(pieces) == 1:
        return pieces[0].outputs[output].astype(np.float32)
    weights = [piece.facts.get("samples", 1) for piece in pieces]
    return np.average([piece.outputs[output] for piece in pieces], 0, weights).astype(np.float32)


def best(scores: np.ndarray, count: int) -> list[int]:
    return np.argsort(-scores, kind="stable")[:count].tolist()
