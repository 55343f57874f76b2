"""Labels with scores."""

from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.preparation import Context
from sharkbench.processing.readers.base import Reading, Wishes, averaged, best, sigmoid, softmax


def read_labels(context: Context, item: Item, pieces: list[Piece], wishes: Wishes) -> Reading:
    logits, problem = averaged(pieces, "logits"), context.config.get("problem_type")
    are_independent = problem == "multi_label_classification" or len(logits) == 1
    scores = logits if problem == "regression" else sigmoid(logits) if are_independent else softmax(logits)
    labels = [{"label": context.label(index), "score": float(scores[index])} for index in best(scores, wishes.top_k)]
    return Reading({"labels": labels}, {"logits": logits, "scores": scores})
