"""Labels with scores: the model's own, or by entailment any that the caller names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sharkbench.core.tasks import TEXT_CLASSIFICATION
from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.postprocessing.base import (
    DEFAULT_TOP_K,
    PostprocessOptions,
    Prediction,
    averaged,
    best,
    sigmoid,
    softmax,
)
from sharkbench.text import some_of

ENTAILMENT, CONTRADICTION = "entail", "contra"
# A reranker's, by their names in torch.nn.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"Identity": np.copy, "Sigmoid": sigmoid, "Tanh": np.tanh}


def read_labels(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    if options.candidate_labels:
        return _zero_shot(context, pieces, options)
    logits, problem = averaged(pieces, "logits"), context.config.get("problem_type")
    are_independent = context.is_multi_label or len(logits) == 1
    usual = np.copy if problem == "regression" else sigmoid if are_independent else softmax
    scores = ACTIVATIONS.get(context.resolved.activation or "", usual)(logits)
    answer = _ranked(context.label, scores, options.top_k or DEFAULT_TOP_K)
    if len(logits) == 1:
        answer |= {"logit": float(logits[0]), "score": float(scores[0])}
    return Prediction(answer, {"logits": logits, "scores": scores})


def judges_entailment(context: Context) -> bool:
    return context.task == TEXT_CLASSIFICATION and _output_named(context, ENTAILMENT) is not None


def entailment_outputs(context: Context) -> tuple[int, int]:
    """Which stand for contradiction and for entailment."""
    entails, contradicts = _output_named(context, ENTAILMENT), _output_named(context, CONTRADICTION)
    if entails is None or context.label_count < 2:
        names = [context.label(index).lower() for index in range(context.label_count)]
        raise RequestError(
            f"--candidate-label needs a model of entailment, and this one's labels are {some_of(names, 5)}. "
            "Leave it out, or compile a model such as cross-encoder/nli-MiniLM2-L6-H768."
        )
    other = context.label_count - 1 if entails == 0 else 0
    return other if contradicts is None else contradicts, entails


def _output_named(context: Context, start: str) -> int | None:
    return next((at for at in range(context.label_count) if context.label(at).lower().startswith(start)), None)


def _zero_shot(context: Context, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    """Each piece is the text with one label's hypothesis."""
    logits = np.array([piece.outputs["logits"] for piece in pieces])
    own, labels = logits[:, entailment_outputs(context)], options.candidate_labels
    scores = softmax(own)[:, 1] if options.multi_label or len(labels) == 1 else softmax(own[:, 1])
    answer = _ranked(labels.__getitem__, scores, options.top_k or len(labels))
    return Prediction(answer, {"logits": logits, "scores": scores})


def _ranked(label: Callable[[int], str], scores: np.ndarray, count: int) -> dict[str, Any]:
    return {"labels": [{"label": label(index), "score": float(scores[index])} for index in best(scores, count)]}
