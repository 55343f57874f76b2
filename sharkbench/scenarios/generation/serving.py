"""Any engine's generation, on a user's items."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from sharkbench.core.generation import PADDING, PREFILL, Generation
from sharkbench.core.signature import Arrays, Signature
from sharkbench.core.tasks import AUDIO
from sharkbench.measure.likelihood import likelihood
from sharkbench.processing.audio import WhisperFeatureExtractor
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.text import padded
from sharkbench.scenarios.generation.answers import GenerationPipeline
from sharkbench.scenarios.generation.decoding.decoder import Decoder, aligned
from sharkbench.scenarios.generation.decoding.generate import generate
from sharkbench.scenarios.generation.decoding.prompts import batches
from sharkbench.scenarios.generation.generator import Generator, Stepped


class GenerationServing:
    def __init__(self, generator: Generator, signature: Signature, context: Context, options: dict[str, Any]) -> None:
        assert signature.generation
        self._generator, self._generation, self._options = generator, signature.generation, options
        self._main, self._folder = signature.entry_points[PREFILL].inputs[0], context.folder
        self._decoder: Decoder = (
            generator.decoder if isinstance(generator, Stepped) else _Paused(generator, signature.generation)
        )
        self._generate = partial(generate, self._decoder, signature)
        self._pipeline = GenerationPipeline(signature, context.folder)

    def answers(self, items: Sequence[Item]) -> list[dict[str, Any]]:
        return list(self._pipeline.answers(self._generate, list(items), **self._options))

    def likelihoods(self, items: Sequence[Item]) -> list[dict[str, Any]]:
        """By teacher forcing, so through the same steps and cache as an answer."""

        def logits(tokens: list[int]) -> Iterator[np.ndarray]:
            yield self._decoder.prefill(self._batch(padded([tokens[:1]])))[0]
            for token in tokens[1:-1]:
                yield self._decoder.decode(np.full(self._generation.rows, token))[0]

        found = []
        for item in items:
            whole = self._pipeline.tokenizer.encode(item.value, chat=False)
            tokens = whole[: self._generation.capacity]
            found.append(likelihood(logits(tokens) if tokens[1:] else (), tokens[1:], len(whole) - len(tokens)))
        return found

    def request(self, items: Sequence[Item], new_tokens: int | None) -> Callable[[], object]:
        """With no `new_tokens`, a text's first half is the prompt, and as many as its second half has follow."""
        if items[0].kind == AUDIO:
            extractor = WhisperFeatureExtractor(self._folder, *self._main.shape[1:])
            windows = [window for item in items for window in extractor.windows(extractor.read(item.value))]
            prompts, used = {self._main.name: np.stack(windows).astype(self._main.dtype)}, 1
            new_tokens = (new_tokens or 1) * len(items) // len(windows)
        else:
            chat = new_tokens is not None and self._options.get("chat", True)
            rows = [self._pipeline.tokenizer.encode(item.value, chat)[: self._generation.capacity] for item in items]
            if new_tokens is None:
                rows, new_tokens = [row[: max(len(row) // 2, 1)] for row in rows], max(map(len, rows)) // 2
            prompts, used = padded(rows), 1 if self._generation.has_encoder else max(map(len, rows))
        steps = max(min(new_tokens, self._generation.capacity - used), 1)
        calls = [_as_timed(each, self._generation) for each, _ in batches(prompts, self._generation.batch_size)]
        return lambda: [self._generator.generate(each, steps, lambda: None) for each in calls]

    def _batch(self, prompts: Arrays) -> Arrays:
        return next(batches(prompts, self._generation.batch_size))[0]


def _as_timed(prompt: Arrays, generation: Generation) -> Arrays:
    """Padded as Transformers needs it, which every other engine takes too."""
    if "input_ids" not in prompt:
        return prompt
    ids, positions = aligned(prompt, prompt["attention_mask"].sum(axis=1).max(), right=not generation.has_encoder)
    is_real = positions != PADDING
    return {"input_ids": np.where(is_real, ids, generation.pad_token), "attention_mask": is_real.astype(np.int64)}


class _Stopped(Exception):
    pass


class _Paused:
    """A Decoder made of an engine's own loop, which runs in a thread and waits for its tokens at each step."""

    def __init__(self, generator: Generator, generation: Generation) -> None:
        self._generator, self.generation = generator, generation
        self._tokens, self._logits = SimpleQueue[Any](), SimpleQueue[Any]()
        self._thread: threading.Thread | None = None
        self._sources: np.ndarray | None = None

    def prefill(self, prompt: Arrays) -> np.ndarray:
        if self._thread:
            self._tokens.put(None)
            self._thread.join()
        self._tokens, self._sources, prompt = SimpleQueue[Any](), None, _as_timed(prompt, self.generation)
        used = 1 if self.generation.has_encoder else prompt["input_ids"].shape[1]
        self._thread = threading.Thread(target=self._run, args=(prompt, self.generation.capacity - used), daemon=True)
        self._thread.start()
        return self._next()[:: self.generation.num_beams]

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        self._tokens.put((tokens, self._sources))
        self._sources = None
        return self._next()

    def reorder(self, sources: np.ndarray) -> None:
        self._sources = sources if self._sources is None else self._sources[sources]

    def _next(self) -> np.ndarray:
        if isinstance(logits := self._logits.get(), Exception):
            raise logits
        return logits

    def _run(self, prompt: Arrays, steps: int) -> None:
        def teacher(logits: np.ndarray) -> Any:
            self._logits.put(logits.copy())
            if (step := self._tokens.get()) is None:
                raise _Stopped
            return step

        try:
            self._generator.teacher_force(prompt, steps, teacher)
            raise RuntimeError(f"The engine's loop ended after its {steps} steps.")
        except _Stopped:
            pass
        except Exception as error:
            self._logits.put(error)
