"""The transcript of a CTC model, decoded greedily."""

from itertools import groupby
from typing import Any

import numpy as np

from sharkbench.core.errors import RequestError
from sharkbench.processing.files import read_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.preparation import Context
from sharkbench.processing.readers.base import Reading, Wishes


def read_transcript(context: Context, item: Item, pieces: list[Piece], wishes: Wishes) -> Reading:
    settings = read_settings(context.folder, "tokenizer_config.json")
    vocabulary = read_settings(context.folder, "vocab.json")
    if not vocabulary:
        raise RequestError("This model came with no vocab.json. Save its tokenizer in its folder, and compile again.")
    if isinstance(next(iter(vocabulary.values())), dict):  # One for each language.
        vocabulary = vocabulary.get(settings.get("target_lang", "")) or next(iter(vocabulary.values()))
    letters = {index: letter for letter, index in vocabulary.items()}
    blank, space = context.config.get("pad_token_id") or 0, _content(settings.get("word_delimiter_token")) or "|"
    parts = [
        [int(token) for token, _ in groupby(_heard(context, piece).argmax(-1)) if token != blank] for piece in pieces
    ]
    joint = " " if "Phoneme" in str(settings.get("tokenizer_class")) else ""
    spelt = " ".join(joint.join(letters.get(token, "") for token in part) for part in parts)
    text = " ".join(spelt.replace(space, " ").split())
    text, tokens = text.lower() if settings.get("do_lower_case") else text, [token for part in parts for token in part]
    arrays = {"text": np.array(text), "tokens": np.array(tokens, np.int64)}
    return Reading({"text": text, "tokens": tokens, "is_complete": True}, arrays, ("tokens",))


def _content(token: Any) -> str | None:
    return token.get("content") if isinstance(token, dict) else token


def _heard(context: Context, piece: Piece) -> np.ndarray:
    """The frames before the padding."""

    def frames_of(samples: int) -> int:
        for taps, stride in zip(
            context.config.get("conv_kernel", ()), context.config.get("conv_stride", ()), strict=True
        ):
            samples = (samples - taps) // stride + 1
        return max(samples, 0)

    logits = piece.outputs["logits"]
    return logits[: len(logits) * frames_of(piece.facts["samples"]) // frames_of(piece.facts["window"])]
