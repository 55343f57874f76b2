"""Labels with scores."""

from collections.abc import Callable

import numpy as np

from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.postprocessing.base import PostprocessOptions, Prediction, averaged, best, sigmoid, softmax

# A reranker's, by their names in torch.nn.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"Identity": np.copy, "Sigmoid": sigmoid, "Tanh": np.tanh}


def read_labels(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    logits, problem = averaged(pieces, "logits"), context.config.get("problem_type")
    are_independent = problem == "multi_label_classification" or len(logits) == 1
    usual = np.copy if problem == "regression" else sigmoid if are_independent else softmax
    scores = ACTIVATIONS.get(context.resolved.activation or "", usual)(logits)
    labels = [{"label": context.label(index), "score": float(scores[index])} for index in best(scores, options.top_k)]
    return Prediction({"labels": labels}, {"logits": logits, "scores": scores})
