"""Token classification and fill-mask: a text's entities, and words for its masks."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.postprocessing.base import DEFAULT_TOP_K, PostprocessOptions, Prediction, best, softmax

OUTSIDE = "O"


@dataclass(frozen=True)
class Token:
    id: int
    start: int
    end: int
    word: int
    logits: np.ndarray


def place_and_kind(tag: str) -> tuple[str, str]:
    """As in B-PER: where a word stands in its entity, and what that is."""
    return (tag[0], tag[2:]) if re.match("[BIESLU]-", tag) else ("I", tag)


def read_entities(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    """A word has the label of its first token, and neighbouring words of one kind are one entity."""
    groups: list[dict[str, Any]] = []
    tokens, is_open = _tokens(pieces), False
    for token, starts_word in zip(tokens, _word_starts(tokens, item.value, pieces[0].facts["tokenizer"]), strict=True):
        if starts_word:
            scores = softmax(token.logits)
            place, kind = place_and_kind(context.label(int(scores.argmax())))
            if not (is_open and place in "IEL" and groups[-1]["label"] == kind):
                groups.append({"label": kind, "start": token.start, "scores": []})
            groups[-1]["scores"].append(scores.max())
            is_open = place in "BI"
        groups[-1]["end"] = token.end
    entities = []
    for group in (group for group in groups if group["label"] != OUTSIDE):
        text = item.value[group["start"] : group["end"]].lstrip()
        span = {"start": group["end"] - len(text), "end": group["end"]}
        entities.append({"text": text, "label": group["label"], "score": float(np.mean(group["scores"])), **span})
    arrays = {
        "spans": np.array([[each["start"], each["end"]] for each in entities], np.int64).reshape(-1, 2),
        "labels": np.array([each["label"] for each in entities], str),
        "scores": np.array([each["score"] for each in entities], np.float32),
    }
    return Prediction({"entities": entities}, arrays, tuple(arrays))


def read_masks(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    tokenizer, own = pieces[0].facts["tokenizer"], context.resolved.mask_token_id
    if own is None:  # Its library was not asked.
        added = tokenizer.get_added_tokens_decoder()
        marks = {id_: each.content for id_, each in added.items() if "mask" in each.content.lower()}
    else:
        marks = {own: tokenizer.id_to_token(own)}
    if not (scores := [softmax(token.logits) for token in _tokens(pieces) if token.id in marks]):
        raise RequestError(
            f"The text {item.value[:40]!r} has no mask. Write {next(iter(marks.values()), 'one')} in it."
        )
    masks = [
        [
            {"label": tokenizer.decode([index], False).strip(), "score": float(each[index])}
            for index in best(each, options.top_k or DEFAULT_TOP_K)
        ]
        for each in scores
    ]
    return Prediction({"masks": masks}, {"scores": np.array(scores)}, ("scores",))


def _word_starts(tokens: list[Token], text: str, tokenizer: Any) -> list[bool]:
    """As in Transformers' pipeline: unless the vocabulary marks a word's later pieces, words are split at spaces."""
    if getattr(tokenizer.model, "continuing_subword_prefix", None):
        starts = [token.word != last.word for last, token in pairwise(tokens)]
    else:
        unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
        starts = [
            not each.start or " " in text[each.start - 1 : each.start + 1] or each.id == unknown for each in tokens[1:]
        ]
    return [True, *starts][: len(tokens)]


def _tokens(pieces: list[Piece]) -> list[Token]:
    """Where windows overlap, each token comes from the one in which it is further from an edge."""
    found: dict[tuple[int, int, int], tuple[int, Token]] = {}
    for piece in pieces:
        encoding = piece.facts["encoding"]
        for place, (id_, (start, end), word) in enumerate(
            zip(encoding.ids, encoding.offsets, encoding.word_ids, strict=True)
        ):
            margin = min(place, len(encoding) - place)
            if word is not None and margin >= found.get((start, end, id_), (0,))[0]:
                found[start, end, id_] = margin, Token(id_, start, end, word, piece.outputs["logits"][place])
    return sorted((token for _, token in found.values()), key=lambda token: token.start)
