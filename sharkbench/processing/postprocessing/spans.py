"""Extractive question answering: the likeliest span of the context."""

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.postprocessing.base import PostprocessOptions, Prediction, best, softmax

# As in SQuAD's own scripts.
MAX_ANSWER_TOKENS, SEARCHED_SPANS = 30, 20
CONTEXT = 1


def read_span(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    assert item.pair is not None
    count = options.top_k or 1
    scores: dict[tuple[int, int], float] = {}
    for piece in pieces:
        for span, score in _spans(piece, max(2 * count, SEARCHED_SPANS)).items():
            scores[span] = max(scores.get(span, 0), score)
    found = []
    for (start, end), score in sorted(scores.items(), key=lambda each: -each[1])[:count] or [((0, 0), 0.0)]:
        text = item.pair[start:end].lstrip()
        found.append({"answer": text, "score": score, "start": end - len(text), "end": end})
    arrays: Arrays = {
        "spans": np.array([[each["start"], each["end"]] for each in found], np.int64),
        "scores": np.array([each["score"] for each in found], np.float32),
    }
    return Prediction(found[0] | {"spans": found}, arrays, tuple(arrays))


def _spans(piece: Piece, count: int) -> dict[tuple[int, int], float]:
    """Of one window, in characters. A span grows to whole words, and those that then coincide add up."""
    encoding = piece.facts["encoding"]
    tokens = np.flatnonzero(np.array(encoding.sequence_ids, object) == CONTEXT)
    # The first token stands for "no answer here", and so lowers the scores of a window that has none.
    starts, ends = (softmax(piece.outputs[f"{side}_logits"][[0, *tokens]])[1:] for side in ("start", "end"))
    joint = np.tril(np.triu(np.outer(starts, ends)), MAX_ANSWER_TOKENS - 1)
    words, offsets = encoding.word_ids, encoding.offsets
    extents: dict[int, tuple[int, int]] = {}
    for token in tokens:
        extents[words[token]] = extents.get(words[token], offsets[token])[0], offsets[token][1]
    # A tokenizer that does not split words has one for the whole context.
    extent = (lambda token: extents[words[token]]) if len(extents) > 1 else offsets.__getitem__
    possible, found = np.flatnonzero(joint), dict[tuple[int, int], float]()
    for index in possible[best(joint.flat[possible], count)]:
        first, last = divmod(index, len(tokens))
        span = extent(tokens[first])[0], extent(tokens[last])[1]
        found[span] = found.get(span, 0) + float(joint[first, last])
    return found
