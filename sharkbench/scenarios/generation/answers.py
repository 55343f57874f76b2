"""Continues texts and transcribes recordings with a loaded Artifact."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.generation import PADDING, PREFILL
from sharkbench.core.signature import Arrays
from sharkbench.core.tasks import AUDIO, MAIN_INPUTS
from sharkbench.errors import RequestError
from sharkbench.processing.items import Item, require_kinds
from sharkbench.processing.text import Stream, Tokenizer, padded
from sharkbench.runtime.module import Module
from sharkbench.scenarios.generation.decoding.generate import Steering, beams_for
from sharkbench.scenarios.generation.decoding.lengths import allowed_length, longest_prompt
from sharkbench.scenarios.generation.decoding.opening import opening_of
from sharkbench.scenarios.generation.steering import source_tokens, steering_for

Write = Callable[[str], object]
# `text`, its `tokens`, and whether an end token or a stop string ended it.
Answer = dict[str, Any]


class Answerer:
    def __init__(self, module: Module, folder: Path, tokenizer: Tokenizer) -> None:
        assert module.signature.generation
        self._module, self._generation, self._folder = module, module.signature.generation, folder
        self._main = module.signature.entry_points[PREFILL].inputs[0]
        self._tokenizer, self._kind = tokenizer, MAIN_INPUTS[self._main.name]

    def answer(self, items: list[Item], chat: bool = True, **search: Any) -> list[Answer]:
        return list(self.each_answer(items, chat, **search))

    def each_answer(
        self,
        items: list[Item],
        chat: bool = True,
        language: str | None = None,
        source_language: str | None = None,
        max_new_tokens: int | None = None,
        num_beams: int | None = None,
        write: Write | None = None,
    ) -> Iterator[Answer]:
        """Every text is checked before the first is answered. `write` gets one answer at a time, as it grows."""
        require_kinds(items, [self._kind])
        steering = steering_for(self._folder, self._generation, language, self._tokenizer.spell)
        beams_for(self._generation, steering.config, max_new_tokens, num_beams)
        opening, marks = len(opening_of(steering.config)), source_tokens(self._folder, source_language)
        run = partial(self._run, steering=steering, write=write, max_new_tokens=max_new_tokens, num_beams=num_beams)
        if self._kind == AUDIO:
            yield from (self._transcribe(item.value, run, write) for item in items)
            return
        places = [item.place or (len(items) > 1 and f"text {number}") or None for number, item in enumerate(items, 1)]
        prompts = []
        for item, place in zip(items, places, strict=True):
            with _naming(place):
                prompts.append(self._encode(item.value, chat, marks))
                allowed_length(self._module.signature, steering.config, len(prompts[-1]), opening, max_new_tokens)
        size = 1 if write else self._generation.batch_size
        for first in range(0, len(prompts), size):
            batch = prompts[first : first + size]
            with _naming(places[first] if len(batch) == 1 else None):
                answers = run(padded(batch), batch, continues=not self._tokenizer.is_chat(chat))
            yield from answers

    def _encode(self, text: str, chat: bool, marks: dict[int, int]) -> list[int]:
        tokens = self._tokenizer.encode_prompt(text, chat, longest_prompt(self._module.signature))
        # Where there is no start token, a text follows the end of another.
        tokens = tokens or list(self._generation.end_tokens[:1])
        for end in (0, -1) if tokens else ():
            tokens[end] = marks.get(tokens[end], tokens[end])
        return tokens

    def _transcribe(self, recording: Any, run: Callable[..., list[Answer]], write: Write | None) -> Answer:
        from sharkbench.processing.audio import Ear

        ear = Ear(self._folder, *self._main.shape[1:])
        parts: list[Answer] = []
        for window in ear.windows(ear.read(recording)):
            if write and parts:
                write(" ")
            parts += run({self._main.name: window[None]}, [[]])
        return {
            "text": " ".join(part["text"] for part in parts),
            "tokens": [token for part in parts for token in part["tokens"]],
            "is_complete": all(part["is_complete"] for part in parts),
        }

    def _run(
        self,
        inputs: Arrays,
        prompts: Sequence[list[int]],
        steering: Steering,
        write: Write | None,
        continues: bool = False,
        **options: Any,
    ) -> list[Answer]:
        ends = self._generation.end_tokens
        before = [[] if self._generation.has_encoder else prompt for prompt in prompts]

        def text_of(row: int, tokens: list[int]) -> str:
            after = before[row] if continues else []
            text = self._tokenizer.decode([token for token in tokens if token not in ends], after)
            return text if after else text.lstrip()

        if stream := write and Stream(partial(text_of, 0), write, self._tokenizer.cleans_spaces):
            options["emit"] = lambda tokens: stream.add(int(tokens[0]))
        answers: list[Answer] = []
        for number, row in enumerate(self._module._generate(inputs, steering=steering, padding=PADDING, **options)):
            found = row[row != PADDING].tolist()
            tokens = found[:-1] if found[-1] in ends else found
            is_complete = tokens != found or steering.stops(before[number] + found)
            answers.append({"text": text_of(number, tokens), "tokens": tokens, "is_complete": is_complete})
        if stream:
            stream.finish(answers[0]["text"])
        return answers


@contextmanager
def _naming(place: str | None) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if not place:
            raise
        raise type(error)(f"At {place}: {error}") from error
