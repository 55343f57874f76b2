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
from sharkbench.scenarios.generation.answer_text import Answer, AnswerText, stop_strings
from sharkbench.scenarios.generation.decoding.config import Config
from sharkbench.scenarios.generation.decoding.forced_prompt import forced_decoder_prompt
from sharkbench.scenarios.generation.decoding.generate import beams_for
from sharkbench.scenarios.generation.decoding.lengths import allowed_length, longest_prompt
from sharkbench.scenarios.generation.decoding.sampling import Sampling
from sharkbench.scenarios.generation.decoding.stopping_criteria import ends_at_stop_string
from sharkbench.scenarios.generation.languages import generation_config, source_tokens

# From a batch of prompts to its new tokens.
Generate = Callable[..., np.ndarray]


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
        stop: Any = None,
        **sampling_options: Any,
    ) -> Iterator[Answer]:
        """Every text is checked before the first is answered. `write` gets one answer at a time, as it grows."""
        require_kinds(items, [self._kind])
        if any(item.pair is not None for item in items):
            raise RequestError("This Artifact continues single texts. Join each pair into one prompt.")
        config = generation_config(self._folder, self._generation, language)
        sampling, stops = Sampling(**sampling_options), stop_strings(stop)
        if sampling.top_k is not None and sampling.temperature is None:
            raise RequestError(
                "--top-k is for an Artifact that ranks labels, words or spans, or for sampling. Give a temperature "
                "too, or leave it out."
            )
        sampling.warning_if_idle()
        if stops and self._kind == AUDIO:
            raise RequestError("--stop is for texts, since a recording is transcribed in parts. Leave it out.")
        beams_for(self._generation, config, max_new_tokens, num_beams, sampling)
        forced, marks = len(forced_decoder_prompt(config)), source_tokens(self._folder, source_language)
        search = {"max_new_tokens": max_new_tokens, "num_beams": num_beams, "sampling": sampling}
        run = partial(self._run, partial(generate, **search), config, write, stops)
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
        stops: Sequence[str],
        inputs: Arrays,
        prompts: Sequence[list[int]],
        continues: bool = False,
    ) -> list[Answer]:
        generation, detokenize = self._generation, self.tokenizer.decode_all
        before = [[] if generation.has_encoder else prompt for prompt in prompts]
        texts = [AnswerText(self.tokenizer, generation, stops, write, each if continues else ()) for each in before]

        def emit(tokens: np.ndarray) -> None:
            for text, token in zip(texts, tokens.tolist(), strict=False):
                if token != PADDING:
                    text.add(token)

        rows = generate(
            inputs, detokenize=detokenize, config=config, emit=emit, has_ended=lambda row: texts[row].has_ended
        )
        return [
            text.finish(ends_at_stop_string(config, detokenize, prompt + row[row != PADDING].tolist()))
            for text, prompt, row in zip(texts, before, rows, strict=True)
        ]


@contextmanager
def _naming(place: str | None) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if not place:
            raise
        raise type(error)(f"At {place}: {error}") from error
