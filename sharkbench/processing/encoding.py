"""Texts to the rows of a model that does not generate."""

from typing import Any

import numpy as np

from sharkbench.core.errors import RequestError
from sharkbench.core.signature import LENGTH, EntryPoint
from sharkbench.core.tasks import SENTENCE_EMBEDDING, TWO_TOWERS
from sharkbench.processing.files import read_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.pooling import SETTINGS_FILE, default_prompt
from sharkbench.processing.preparation import Context
from sharkbench.processing.text import fast_tokenizer, require_text

# These answer for each token, so a long text is read whole, in windows that overlap by this share.
WINDOWED_TASKS, OVERLAP = ("token-classification", "fill-mask"), 0.25
PROMPTED_TASKS = ("feature-extraction", SENTENCE_EMBEDDING)
# Some models keep so many of their positions for padding.
RESERVED_POSITIONS = 2


class TextPreparer:
    def __init__(self, context: Context, entry: EntryPoint) -> None:
        settings = read_settings(context.folder, SETTINGS_FILE)
        room = entry.ranges[LENGTH][1] if LENGTH in entry.ranges else entry.inputs[0].shape[1]
        declared = read_settings(context.folder, "tokenizer_config.json")
        own = settings.get("max_seq_length") or declared.get("model_max_length")
        self._limit = int(min(room, own or room))
        config = context.config.get("text_config") or context.config
        positions = config.get("max_position_embeddings") or np.inf
        self._is_model_limit = min(own or np.inf, positions - RESERVED_POSITIONS) <= room
        self._prompt = default_prompt(context.folder) if context.task in PROMPTED_TASKS else ""
        self._lowers, self._is_windowed = settings.get("do_lower_case", False), context.task in WINDOWED_TASKS
        self._tokenizer = fast_tokenizer(context.folder)
        self._specials = self._tokenizer.num_special_tokens_to_add(False)
        if self._limit <= self._specials:
            raise RequestError(f"A length of {self._limit} leaves no room for text. Compile with a longer --seq-len.")
        self._overlap = int((self._limit - self._specials) * OVERLAP) * self._is_windowed
        self._tokenizer.enable_truncation(self._limit, stride=self._overlap)
        tokens = np.hstack(
            [[] if (token := config.get(name)) is None else token for name in ("pad_token_id", "eos_token_id")]
        )
        highest = (entry.inputs[0].value_range or (0, np.inf))[1]
        self._fill = {"input_ids": int(next((token for token in tokens if 0 <= token <= highest), 0))}
        # Such a head reads the last position, whatever the mask says.
        self._pads_left = context.task == "text-classification" and config.get("summary_type") == "last"
        # Such a tower was trained on rows of one length, and sees their padding.
        self._sees_padding = context.task in TWO_TOWERS and declared.get("model_input_names") == ["input_ids"]
        if self._sees_padding:
            length = min(own or np.inf, positions)
            if room < length < np.inf:
                raise RequestError(f"This model reads every text as {length} tokens. Compile with --seq-len {length}.")
            self._tokenizer.enable_padding(pad_id=self._fill["input_ids"], length=self._limit)

    def __call__(self, item: Item) -> list[Piece]:
        text = self._prompt + require_text(item.value)
        first = self._tokenizer.encode(text.lower() if self._lowers else text)
        if not first.ids:
            raise RequestError(f"The text {text[:40]!r} gives no tokens. Give one with words in it.")
        windows, rest = ([first, *first.overflowing], []) if self._is_windowed else ([first], first.overflowing)
        facts: dict[str, Any] = {"cut_tokens": sum(sum(each.attention_mask) - self._specials for each in rest)}
        repeated = (len(windows) - 1) * (self._specials + self._overlap)
        facts |= {"token_count": sum(sum(each.attention_mask) for each in windows) - repeated}
        if rest:
            fix = "Split it." if self._is_model_limit else "Split it, or compile with a longer --seq-len."
            facts["warning"] = f"is cut to {self._limit} of its {self._limit + facts['cut_tokens']} tokens. {fix}"
        return [
            Piece(
                {
                    "input_ids": np.array(window.ids),
                    "attention_mask": np.array(window.attention_mask) | self._sees_padding,
                    "token_type_ids": np.array(window.type_ids),
                },
                {**facts, "encoding": window, "tokenizer": self._tokenizer},
                self._fill,
                self._pads_left,
            )
            for window in windows
        ]
