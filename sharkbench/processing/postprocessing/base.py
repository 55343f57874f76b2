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

MAX_TOP_K = 1_000_000


@dataclass(frozen=True)
class PostprocessOptions:
    top_k: int = 5
    threshold: float = 0.5
    embedding_type: str = "float32"

    def __post_init__(self) -> None:
        require_count("top_k", self.top_k, MAX_TOP_K)
        if not isinstance(self.threshold, (int, float)) or not 0 <= self.threshold <= 1:
            raise RequestError(f"--threshold must be a number from 0 to 1, not {self.threshold!r}.")
        if self.embedding_type not in EMBEDDING_TYPES:
            raise RequestError(f"There is no --embedding-type {self.embedding_type}. Use {', '.join(EMBEDDING_TYPES)}.")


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
    weights = [piece.facts.get("samples", 1) for piece in pieces]
    return np.average([piece.outputs[output] for piece in pieces], 0, weights).astype(np.float32)


def best(scores: np.ndarray, count: int) -> list[int]:
    return np.argsort(-scores, kind="stable")[:count].tolist()
