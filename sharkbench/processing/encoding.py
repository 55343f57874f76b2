"""Tokenizes texts and pairs of texts for a forward pass, with truncation, padding and sliding windows."""

from functools import cached_property
from typing import Any

import numpy as np

from sharkbench.core.signature import LENGTH, EntryPoint
from sharkbench.core.tasks import PAIRED_TASKS, QUESTION_ANSWERING, TEXT_CLASSIFICATION, TWO_TOWERS
from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.files import read_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.resolved import Resolved
from sharkbench.processing.text import fast_tokenizer, require_text

# These answer for each token, so a text beyond the model's limit is read whole, in windows that overlap by this share.
WINDOWED_TASKS, OVERLAP = ("token-classification", "fill-mask", QUESTION_ANSWERING), 0.25


class TextPreparer:
    def __init__(self, context: Context, entry: EntryPoint) -> None:
        self._task, self._own = context.task, Resolved.for_text(context.folder, context.task)
        own, is_question = self._own, context.task == QUESTION_ANSWERING
        room = entry.ranges[LENGTH][1] if LENGTH in entry.ranges else entry.inputs[0].shape[1]
        self._limit = min(room, own.max_length or room)
        self._is_model_limit = bool(own.max_length and own.max_length - own.reserved_positions <= room)
        self._is_windowed = context.task in WINDOWED_TASKS
        self._folder, self._tokenizer = context.folder, fast_tokenizer(context.folder)
        self._specials = self._tokenizer.num_special_tokens_to_add(is_question) * own.add_special_tokens
        if self._limit <= self._specials:
            raise RequestError(f"A length of {self._limit} leaves no room for text. Compile with a longer --seq-len.")
        self._overlap = int((self._limit - self._specials) * OVERLAP) * self._is_windowed
        config = context.config.get("text_config") or context.config
        tokens = np.hstack(
            [[] if (token := config.get(name)) is None else token for name in ("pad_token_id", "eos_token_id")]
        )
        highest = (entry.inputs[0].value_range or (0, np.inf))[1]
        self._fill = {"input_ids": int(next((token for token in tokens if 0 <= token <= highest), 0))}
        # Such a head reads the last position, whatever the mask says.
        self._pads_left = context.task == TEXT_CLASSIFICATION and config.get("summary_type") == "last"
        # Such a tower was trained on rows of one length, and sees their padding.
        names = read_settings(context.folder, "tokenizer_config.json").get("model_input_names")
        self._sees_padding = context.task in TWO_TOWERS and names == ["input_ids"]
        self._has_types = "token_type_ids" in (names or ["token_type_ids"]) if own.has_types is None else own.has_types
        if self._sees_padding and room < (length := own.max_length or room):
            raise RequestError(f"This model reads every text as {length} tokens. Compile with --seq-len {length}.")

    @cached_property
    def _fitting(self) -> Any:
        """A second tokenizer, which cuts and pads. Threads share them, so neither ever changes its settings."""
        tokenizer, side = fast_tokenizer(self._folder), "right" if self._is_windowed else self._own.truncation_side
        strategy = "only_second" if self._task == QUESTION_ANSWERING else "longest_first"
        tokenizer.enable_truncation(self._limit, stride=self._overlap, strategy=strategy, direction=side)
        if self._sees_padding:
            tokenizer.enable_padding(pad_id=self._fill["input_ids"], length=self._limit)
        return tokenizer

    def __call__(self, item: Item) -> list[Piece]:
        texts = self._texts(item)
        first = self._tokenizer.encode(*texts, add_special_tokens=self._own.add_special_tokens)
        if not (total := len(first)):
            raise RequestError(f"The text {item.value[:40]!r} gives no tokens. Give one with words in it.")
        self._require_fit(item, first)
        if total > self._limit or self._sees_padding:
            first = self._fitting.encode(*texts, add_special_tokens=self._own.add_special_tokens)
        cut = 0 if self._is_windowed else max(total - self._limit, 0)
        facts: dict[str, Any] = {"token_count": total - cut, "cut_tokens": cut, "tokenizer": self._tokenizer}
        if cut:
            facts["warning"] = f"is cut to {self._limit} of its {total} tokens, the model's own limit. Split it."
        end = self._own.suffix_ids[-self._limit :] if cut else []
        return [
            Piece(
                {
                    "input_ids": np.array(window.ids[: len(window) - len(end)] + end),
                    "attention_mask": np.array(window.attention_mask) | self._sees_padding,
                    "token_type_ids": np.array(window.type_ids) * (self._has_types or item.pair is None),
                },
                facts | ({"encoding": window} if self._is_windowed else {}),
                self._fill,
                self._pads_left,
            )
            for window in [first, *(first.overflowing if self._is_windowed else ())]
        ]

    def _texts(self, item: Item) -> list[str]:
        text = self._own.wrapped(require_text(item.value))
        if item.pair is None:
            if self._task == QUESTION_ANSWERING:
                raise RequestError(
                    "This model finds a question's answer in a context. Give it --pair QUESTION CONTEXT, or "
                    "pairs=[(question, context)]."
                )
            return [text]
        if self._task not in PAIRED_TASKS:
            raise RequestError(
                f"Pairs are for {' and '.join(PAIRED_TASKS)}, and the task is {self._task}. Give each text by itself."
            )
        if not self._own.add_special_tokens:
            raise RequestError(
                "This model joins a pair by a template of its own, which an Artifact does not keep. "
                "Give token ids with --inputs FILE.npz."
            )
        return [text, require_text(item.pair)]

    def _require_fit(self, item: Item, whole: Any) -> None:
        """The model must see all of a text that it would see in its own library."""
        if (total := len(whole)) <= self._limit:
            return
        what = "text" if item.pair is None else "pair"
        subject = f"The {what} {f'on {item.place}' if item.place else repr(item.value[:40])} has {total} tokens"
        if not self._is_model_limit:
            raise RequestError(
                f"{subject}, and the length is fixed at {self._limit} or less. Compile with --seq-len "
                f"{min(total, self._own.max_length or total)}, or with no --seq-len for any length that the model "
                "takes. Or split the text."
            )
        if not (self._own.truncates or self._is_windowed):
            raise RequestError(f"{subject}. This model takes {self._limit}, and is set not to truncate. Split it.")
        most = self._limit - self._specials - self._overlap - 1
        if self._task == QUESTION_ANSWERING and (asked := whole.sequence_ids.count(0)) > most:
            raise RequestError(
                f"{subject}, and its question alone has {asked}. Shorten that to {most}. The question comes first."
            )
