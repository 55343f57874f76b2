"""Texts to the rows of a model that does not generate."""

import numpy as np

from sharkbench.core.errors import RequestError
from sharkbench.core.signature import LENGTH, EntryPoint
from sharkbench.core.tasks import TWO_TOWERS
from sharkbench.processing.files import read_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.pooling import SETTINGS_FILE
from sharkbench.processing.preparation import Context
from sharkbench.processing.text import fast_tokenizer, require_text

# These answer for each token, so a long text is read whole, in windows that overlap by this share.
WINDOWED_TASKS, OVERLAP = ("token-classification", "fill-mask"), 0.25


class TextPreparer:
    def __init__(self, context: Context, entry: EntryPoint) -> None:
        settings = read_settings(context.folder, SETTINGS_FILE)
        self._room = entry.ranges[LENGTH][1] if LENGTH in entry.ranges else entry.inputs[0].shape[1]
        declared = read_settings(context.folder, "tokenizer_config.json")
        own = settings.get("max_seq_length") or declared.get("model_max_length")
        self._limit = int(min(self._room, own or self._room))
        self._is_model_limit = (own or np.inf) <= self._room
        self._lowers, self._is_windowed = settings.get("do_lower_case", False), context.task in WINDOWED_TASKS
        self._tokenizer = fast_tokenizer(context.folder)
        self._specials = self._tokenizer.num_special_tokens_to_add(False)
        if self._limit <= self._specials:
            raise RequestError(f"A length of {self._limit} leaves no room for text. Compile with a longer --seq-len.")
        overlap = int((self._limit - self._specials) * OVERLAP) * self._is_windowed
        self._tokenizer.enable_truncation(self._limit, stride=overlap)
        config = context.config.get("text_config") or context.config
        tokens = np.hstack(
            [[] if (token := config.get(name)) is None else token for name in ("pad_token_id", "eos_token_id")]
        )
        highest = (entry.inputs[0].value_range or (0, np.inf))[1]
        self._fill = {"input_ids": int(next((token for token in tokens if 0 <= token <= highest), 0))}
        if context.task in TWO_TOWERS and declared.get("model_input_names") == ["input_ids"]:
            self._fill["attention_mask"] = 1  # Such a tower was trained to see its padding.

    def __call__(self, item: Item) -> list[Piece]:
        text = require_text(item.value)
        first = self._tokenizer.encode(text.lower() if self._lowers else text)
        if not first.ids:
            raise RequestError(f"The text {text[:40]!r} gives no tokens. Give one with words in it.")
        windows, rest = ([first, *first.overflowing], []) if self._is_windowed else ([first], first.overflowing)
        facts = {"cut_tokens": sum(len(each) - self._specials for each in rest), "tokenizer": self._tokenizer}
        if rest:
            fix = "Split it." if self._is_model_limit else "Split it, or compile with a longer --seq-len."
            facts["warning"] = f"is cut to {self._limit} of its {self._limit + facts['cut_tokens']} tokens. {fix}"
        return [
            Piece(
                {
                    "input_ids": np.array(window.ids),
                    "attention_mask": np.array(window.attention_mask),
                    "token_type_ids": np.array(window.type_ids),
                },
                {**facts, "encoding": window},
                self._fill,
            )
            for window in windows
        ]
