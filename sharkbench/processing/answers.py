"""Continues texts and transcribes recordings with a loaded Artifact."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.generation import PREFILL
from sharkbench.core.signature import Arrays
from sharkbench.core.tasks import AUDIO, MAIN_INPUTS
from sharkbench.processing.items import Item, require_kinds
from sharkbench.processing.steering import steering_for
from sharkbench.processing.text import Stream, Tokenizer, padded
from sharkbench.runtime.module import Module

Write = Callable[[str], object]
# `text`, its `tokens`, and whether the model ended it itself.
Answer = dict[str, Any]


class Answerer:
    def __init__(self, module: Module, folder: Path, tokenizer: Tokenizer) -> None:
        assert module.signature.generation
        self._module, self._generation, self._folder = module, module.signature.generation, folder
        self._main = module.signature.entry_points[PREFILL].inputs[0]
        self._tokenizer, self._kind = tokenizer, MAIN_INPUTS[self._main.name]

    def require_kinds(self, items: list[Item]) -> None:
        require_kinds(items, [self._kind])

    def answer(
        self,
        given: list[Item],
        chat: bool = True,
        language: str | None = None,
        write: Write | None = None,
        **search: Any,
    ) -> list[Answer]:
        """`write` gets the text as it grows, and is for one input at a time."""
        self.require_kinds(given)
        items = [item.value for item in given]
        run: Callable[..., list[Answer]] = partial(
            self._run, steering=steering_for(self._folder, self._generation, language), **search
        )
        if self._kind == AUDIO:
            return self._transcribe(items, run, write)
        start = self._generation.end_tokens[:1]  # Where there is no start token, a text follows the end of another.
        prompts = [self._tokenizer.encode(each, chat) or list(start) for each in items]
        continues = not (self._generation.has_encoder or self._tokenizer.is_chat(chat))
        size, answers = self._generation.batch_size, []
        for batch in (prompts[first : first + size] for first in range(0, len(prompts), size)):
            answers += run(padded(batch), batch if continues else [None] * len(batch), write)
        return answers

    def _transcribe(self, recordings: list[Any], run: Callable[..., list[Answer]], write: Write | None) -> list[Answer]:
        from sharkbench.processing.audio import Ear

        ear, answers = Ear(self._folder, *self._main.shape[1:]), []
        for recording in recordings:
            parts: list[Answer] = []
            for window in ear.windows(ear.read(recording)):
                if write and parts:
                    write(" ")
                parts += run({self._main.name: window[None]}, [None], write)
            answers.append(
                {
                    "text": " ".join(part["text"] for part in parts),
                    "tokens": [token for part in parts for token in part["tokens"]],
                    "is_complete": all(part["is_complete"] for part in parts),
                }
            )
        return answers

    def _run(
        self, inputs: Arrays, before: Sequence[list[int] | None], write: Write | None, **options: Any
    ) -> list[Answer]:
        ends = self._generation.end_tokens

        def text_of(row: int, tokens: list[int]) -> str:
            text = self._tokenizer.decode([token for token in tokens if token not in ends], before[row] or ())
            return text if before[row] else text.lstrip()

        stream = Stream(partial(text_of, 0), write) if write else None
        rows = self._module._generate(inputs, emit=stream and (lambda tokens: stream.add(int(tokens[0]))), **options)
        answers = []
        for number, row in enumerate(rows):
            ended = np.flatnonzero(np.isin(row, ends))
            tokens = row[: ended[0] if len(ended) else None].tolist()
            answers.append({"text": text_of(number, tokens), "tokens": tokens, "is_complete": bool(len(ended))})
        if stream:
            stream.finish(answers[0]["text"])
        return answers
