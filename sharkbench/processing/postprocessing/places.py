"""Object detection and semantic segmentation: boxes and masks, in the pixels of the upright file."""

import numpy as np

from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.postprocessing.base import PostprocessOptions, Prediction, best, sigmoid, softmax

CORNERS = ("xmin", "ymin", "xmax", "ymax")
# Classes are compared at up to this many pixels. A larger mask repeats them.
MAX_COMPARED_PIXELS = 4 << 20


def read_objects(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    (piece,) = pieces
    logits, (centres, sides) = piece.outputs["logits"], np.split(piece.outputs["pred_boxes"], 2, axis=-1)
    if logits.shape[-1] > context.label_count:  # The last class is "no object".
        scores = softmax(logits)[:, :-1]
        scores = np.where(scores == scores.max(-1, keepdims=True), scores, 0)
    else:
        scores = sigmoid(logits)
    chosen = [index for index in best(scores.ravel(), len(scores)) if scores.flat[index] > options.threshold]
    queries, classes = np.unravel_index(np.array(chosen, int), scores.shape)
    boxes = (np.hstack([centres - sides / 2, centres + sides / 2]) * np.tile(piece.facts["size"], 2))[queries]
    objects = [
        {"label": context.label(class_), "score": float(score), "box": dict(zip(CORNERS, box.tolist(), strict=True))}
        for class_, score, box in zip(classes.tolist(), scores.flat[chosen], boxes, strict=True)
    ]
    arrays = {"boxes": boxes.astype(np.float32), "classes": classes, "scores": scores[queries, classes]}
    return Prediction({"objects": objects}, arrays, tuple(arrays))


def read_segments(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    from PIL import Image

    (piece,) = pieces
    width, height = piece.facts["size"]
    scale = min((MAX_COMPARED_PIXELS / (width * height)) ** 0.5, 1)
    size = round(width * scale), round(height * scale)
    highest, classes = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.uint16)
    for class_, logits in enumerate(piece.outputs["logits"]):
        spread = np.asarray(Image.fromarray(logits).resize(size, Image.Resampling.BILINEAR))
        classes[spread > highest] = class_
        np.maximum(highest, spread, out=highest)
    shares = np.bincount(classes.ravel()) / classes.size
    segments = [
        {"label": context.label(index), "class": index, "share": float(shares[index])}
        for index in best(shares, int(np.count_nonzero(shares)))
    ]
    mask = np.asarray(Image.fromarray(classes).resize((width, height), Image.Resampling.NEAREST))
    return Prediction({"segments": segments, "mask": mask}, {"mask": mask}, ("mask",))
