"""Continues texts and transcribes recordings with a loaded Artifact."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.generation import PADDING, PREFILL
from sharkbench.core.signature import Arrays, Signature
from sharkbench.core.tasks import AUDIO, MAIN_INPUTS
from sharkbench.errors import RequestError
from sharkbench.processing.audio import WhisperFeatureExtractor
from sharkbench.processing.items import Item, require_kinds
from sharkbench.processing.module import Write
from sharkbench.processing.text import Tokenizer, padded
from sharkbench.scenarios.generation.decoding.config import Config
from sharkbench.scenarios.generation.decoding.forced_prompt import forced_decoder_prompt
from sharkbench.scenarios.generation.decoding.generate import beams_for
from sharkbench.scenarios.generation.decoding.lengths import allowed_length, longest_prompt
from sharkbench.scenarios.generation.decoding.stopping_criteria import ends_at_stop_string
from sharkbench.scenarios.generation.languages import generation_config, source_tokens
from sharkbench.scenarios.generation.streamer import TextStreamer

# From a batch of prompts to its new tokens.
Generate = Callable[..., np.ndarray]
# `text`, its `tokens`, and whether an end token or a stop string ended it.
Answer = dict[str, Any]


class GenerationPipeline:
    """Tokenizes or extracts features, generates, and detokenizes. `folder` holds the processor's files."""

    def __init__(self, signature: Signature, folder: Path) -> None:
        assert signature.generation
        self._signature, self._generation, self._folder = signature, signature.generation, folder
        self._main = signature.entry_points[PREFILL].inputs[0]
        self.tokenizer, self._kind = Tokenizer(folder), MAIN_INPUTS[self._main.name]

    def answers(
        self,
        generate: Generate,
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
        if any(item.pair is not None for item in items):
            raise RequestError("This Artifact continues single texts. Join each pair into one prompt.")
        config = generation_config(self._folder, self._generation, language)
        beams_for(self._generation, config, max_new_tokens, num_beams)
        forced, marks = len(forced_decoder_prompt(config)), source_tokens(self._folder, source_language)
        run = partial(self._run, generate, config, write, max_new_tokens=max_new_tokens, num_beams=num_beams)
        if self._kind == AUDIO:
            yield from (self._transcribe(item.value, run, write) for item in items)
            return
        places = [item.place or (len(items) > 1 and f"text {number}") or None for number, item in enumerate(items, 1)]
        prompts = []
        for item, place in zip(items, places, strict=True):
            with _naming(place):
                prompts.append(self._encode(item.value, chat, marks))
                allowed_length(self._signature, config, len(prompts[-1]), forced, max_new_tokens)
        size = 1 if write else self._generation.batch_size
        for first in range(0, len(prompts), size):
            batch = prompts[first : first + size]
            with _naming(places[first] if len(batch) == 1 else None):
                answers = run(padded(batch), batch, continues=not self.tokenizer.is_chat(chat))
            yield from answers

    def _encode(self, text: str, chat: bool, marks: dict[int, int]) -> list[int]:
        tokens = self.tokenizer.encode_prompt(text, chat, longest_prompt(self._signature))
        # Where there is no start token, a text follows the end of another.
        tokens = tokens or list(self._generation.end_tokens[:1])
        for end in (0, -1) if tokens else ():
            tokens[end] = marks.get(tokens[end], tokens[end])
        return tokens

    def _transcribe(self, recording: Any, run: Callable[..., list[Answer]], write: Write | None) -> Answer:
        extractor = WhisperFeatureExtractor(self._folder, *self._main.shape[1:])
        parts: list[Answer] = []
        for window in extractor.windows(extractor.read(recording)):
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
        generate: Generate,
        config: Config,
        write: Write | None,
        inputs: Arrays,
        prompts: Sequence[list[int]],
        continues: bool = False,
        **options: Any,
    ) -> list[Answer]:
        ends = self._generation.end_tokens
        before = [[] if self._generation.has_encoder else prompt for prompt in prompts]

        def text_of(row: int, tokens: list[int]) -> str:
            after = before[row] if continues else []
            text = self.tokenizer.decode([token for token in tokens if token not in ends], after)
            return text if after else text.lstrip()

        if stream := write and TextStreamer(partial(text_of, 0), write, self.tokenizer.cleans_spaces):
            options["emit"] = lambda tokens: stream.add(int(tokens[0]))
        answers: list[Answer] = []
        detokenize = self.tokenizer.decode_all
        for number, row in enumerate(generate(inputs, detokenize=detokenize, config=config, **options)):
            found = row[row != PADDING].tolist()
            tokens = found[:-1] if found[-1] in ends else found
            is_complete = tokens != found or ends_at_stop_string(config, detokenize, before[number] + found)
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
