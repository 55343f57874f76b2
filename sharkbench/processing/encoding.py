"""Tokenizes texts for a forward pass, with truncation, padding and sliding windows."""

from typing import Any

import numpy as np

from sharkbench.core.signature import LENGTH, EntryPoint
from sharkbench.core.tasks import TWO_TOWERS
from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.files import read_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.resolved import Resolved
from sharkbench.processing.text import fast_tokenizer, require_text

# These answer for each token, so a text beyond the model's limit is read whole, in windows that overlap by this share.
WINDOWED_TASKS, OVERLAP = ("token-classification", "fill-mask"), 0.25


class TextPreparer:
    def __init__(self, context: Context, entry: EntryPoint) -> None:
        self._own = own = Resolved.for_text(context.folder, context.task)
        room = entry.ranges[LENGTH][1] if LENGTH in entry.ranges else entry.inputs[0].shape[1]
        self._limit = min(room, own.max_length or room)
        self._is_model_limit = bool(own.max_length and own.max_length - own.reserved_positions <= room)
        self._is_windowed = context.task in WINDOWED_TASKS
        self._tokenizer = fast_tokenizer(context.folder)
        self._specials = self._tokenizer.num_special_tokens_to_add(False) * own.add_special_tokens
        if self._limit <= self._specials:
            raise RequestError(f"A length of {self._limit} leaves no room for text. Compile with a longer --seq-len.")
        self._overlap = int((self._limit - self._specials) * OVERLAP) * self._is_windowed
        side = "right" if self._is_windowed else own.truncation_side
        self._tokenizer.enable_truncation(self._limit, stride=self._overlap, direction=side)
        config = context.config.get("text_config") or context.config
        tokens = np.hstack(
            [[] if (token := config.get(name)) is None else token for name in ("pad_token_id", "eos_token_id")]
        )
        highest = (entry.inputs[0].value_range or (0, np.inf))[1]
        self._fill = {"input_ids": int(next((token for token in tokens if 0 <= token <= highest), 0))}
        # Such a head reads the last position, whatever the mask says.
        self._pads_left = context.task == "text-classification" and config.get("summary_type") == "last"
        # Such a tower was trained on rows of one length, and sees their padding.
        names = read_settings(context.folder, "tokenizer_config.json").get("model_input_names")
        self._sees_padding = context.task in TWO_TOWERS and names == ["input_ids"]
        if self._sees_padding:
            if room < (length := own.max_length or room):
                raise RequestError(f"This model reads every text as {length} tokens. Compile with --seq-len {length}.")
            self._tokenizer.enable_padding(pad_id=self._fill["input_ids"], length=self._limit)

    def __call__(self, item: Item) -> list[Piece]:
        text = require_text(item.value)
        first = self._tokenizer.encode(self._own.wrapped(text), add_special_tokens=self._own.add_special_tokens)
        if not first.ids:
            raise RequestError(f"The text {text[:40]!r} gives no tokens. Give one with words in it.")
        windows = [first, *first.overflowing]
        total = sum(sum(each.attention_mask) for each in windows)
        total -= (len(windows) - 1) * (self._specials + self._overlap)
        self._require_fit(item, total)
        cut = 0 if self._is_windowed else max(total - self._limit, 0)
        facts: dict[str, Any] = {"token_count": total - cut, "cut_tokens": cut}
        if cut:
            facts["warning"] = f"is cut to {self._limit} of its {total} tokens, the model's own limit. Split it."
        end = self._own.suffix_ids[-self._limit :] if cut else []
        return [
            Piece(
                {
                    "input_ids": np.array(window.ids[: len(window) - len(end)] + end),
                    "attention_mask": np.array(window.attention_mask) | self._sees_padding,
                    "token_type_ids": np.array(window.type_ids),
                },
                {**facts, "encoding": window, "tokenizer": self._tokenizer},
                self._fill,
                self._pads_left,
            )
            for window in (windows if self._is_windowed else [first])
        ]

    def _require_fit(self, item: Item, total: int) -> None:
        """The model must see all of a text that it would see in its own library."""
        needed = min(total, self._own.max_length or total)
        if total <= self._limit or (self._is_windowed and self._is_model_limit):
            return
        subject = f"The text {f'on {item.place}' if item.place else repr(item.value[:40])} has {total} tokens"
        if not self._is_model_limit:
            raise RequestError(
                f"{subject}, and the length is fixed at {self._limit} or less. Compile with --seq-len {needed}, or "
                "with no --seq-len for any length that the model takes. Or split the text."
            )
        if not self._own.truncates:
            raise RequestError(f"{subject}. This model takes {self._limit}, and is set not to truncate. Split it.")
