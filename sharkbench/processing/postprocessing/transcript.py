"""The transcript of a CTC model, decoded greedily."""

from itertools import groupby
from typing import Any

import numpy as np

from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.files import read_settings, saved_special_tokens
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.postprocessing.base import PostprocessOptions, Prediction
from sharkbench.text import some_of


def read_transcript(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    settings = read_settings(context.folder, "tokenizer_config.json")
    letters, specials = _letters(context, settings), saved_special_tokens(context.folder)
    # The tokenizer's pad token is the blank, whatever the config says.
    pads = (index for index, letter in letters.items() if letter == specials.get("pad_token", "<pad>"))
    blank, space = next(pads, context.config.get("pad_token_id") or 0), specials.get("word_delimiter_token", "|")
    parts = [
        [int(token) for token, _ in groupby(_unpadded_logits(context, piece).argmax(-1)) if token != blank]
        for piece in pieces
    ]
    joint = " " if "Phoneme" in str(settings.get("tokenizer_class")) else ""
    spelt = " ".join(joint.join(letters.get(token, "") for token in part) for part in parts)
    text = " ".join(spelt.replace(space, " ").split())
    text, tokens = text.lower() if settings.get("do_lower_case") else text, [token for part in parts for token in part]
    arrays = {"text": np.array(text), "tokens": np.array(tokens, np.int64)}
    return Prediction({"text": text, "tokens": tokens, "is_complete": True}, arrays, ("tokens",))


def _letters(context: Context, settings: dict[str, Any]) -> dict[int, str]:
    vocabulary = read_settings(context.folder, "vocab.json")
    if not vocabulary:
        raise RequestError("This model came with no vocab.json. Save its tokenizer in its folder, and compile again.")
    if isinstance(next(iter(vocabulary.values())), dict):  # One for each language.
        if len(vocabulary) > 1 and settings.get("target_lang") not in vocabulary:
            raise RequestError(
                f"This model has vocabularies for {some_of(sorted(vocabulary), 5)}, and does not say which its weights "
                "are for. Set target_lang in its tokenizer_config.json, and compile again."
            )
        vocabulary = vocabulary.get(settings.get("target_lang", "")) or next(iter(vocabulary.values()))
    added = {int(index): each["content"] for index, each in (settings.get("added_tokens_decoder") or {}).items()}
    return added | {index: letter for letter, index in vocabulary.items()}


def _unpadded_logits(context: Context, piece: Piece) -> np.ndarray:
    """The frames before the padding."""

    def frames_of(samples: int) -> int:
        for taps, stride in zip(
            context.config.get("conv_kernel", ()), context.config.get("conv_stride", ()), strict=True
        ):
            samples = (samples - taps) // stride + 1
        return max(samples, 0)

    logits = piece.outputs["logits"]
    return logits[: len(logits) * frames_of(piece.facts["samples"]) // frames_of(piece.facts["window"])]
