"""A loaded Artifact that generates tokens."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from sharkbench.core.generation import PADDING
from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.ops.indices import refusing_bad_indices
from sharkbench.processing.items import Item
from sharkbench.processing.module import (
    CHAT_OPTIONS,
    GENERATION_OPTIONS,
    SAMPLING_OPTIONS,
    Module,
    Options,
    Save,
    Write,
)
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder
from sharkbench.scenarios.generation.decoding.generate import generate
from sharkbench.scenarios.generation.decoding.prefix_cache import NOTHING, Prefix, next_logits
from sharkbench.scenarios.generation.decoding.sampling import Sampling
from sharkbench.scenarios.generation.languages import generation_config

if TYPE_CHECKING:
    from sharkbench.scenarios.generation.answers import GenerationPipeline
    from sharkbench.scenarios.generation.reply import Reply

log = logging.getLogger(__name__)

# A streamed answer whose cache another call has used must fill it again. It then runs so many tokens ahead of its
# reader, and twice as many each further time, so that two of them do not do that for every token.
RUN_AHEAD = 16


class GeneratingModule(Module):
    _keeps_state = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The tokens that a chat left in each session's cache. A forked process has other sessions, so it finds none.
        self._cached = WeakKeyDictionary[Any, Prefix]()

    @property
    def _options(self) -> tuple[str, ...]:
        return (*GENERATION_OPTIONS, *SAMPLING_OPTIONS, "stop", "chat")

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Arrays:
        raise RequestError(
            "This Artifact generates tokens. Call module.generate(...), or compile with --task causal-lm "
            "for a single forward pass."
        )

    @refusing_bad_indices()
    def generate(
        self,
        *unnamed: Any,
        max_new_tokens: int | None = None,
        num_beams: int | None = None,
        language: str | None = None,
        **inputs: Any,
    ) -> np.ndarray:
        """The new tokens of each prompt, padded after its end. It follows the checkpoint's generation config."""
        if unnamed:
            raise RequestError("Pass the inputs by name: module.generate(input_ids=...)")
        generation = self.signature.generation
        assert generation

        def detokenize(tokens: list[int]) -> str:  # Only stop strings need the tokenizer.
            return self._files.use(self._pipeline).tokenizer.decode_all(tokens)

        inputs = {name: value for name, value in inputs.items() if value is not None}
        config = self._files.use(lambda folder: generation_config(folder, generation, language))
        rows = self._generate(
            inputs, detokenize=detokenize, config=config, max_new_tokens=max_new_tokens, num_beams=num_beams
        )
        return np.where(rows == PADDING, generation.pad_token, rows)

    def chat(
        self,
        messages: Any,
        *unnamed: Any,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
        stop: str | list[str] | None = None,
        stream: bool = False,
        **unknown: Any,
    ) -> Any:
        """The answer to a conversation, or with `stream` an iterator of its text. It is greedy without a temperature.

        Only the tokens that the cache lacks are computed, so a further turn costs only what is new.
        """
        if unnamed:
            raise RequestError("Pass the options by name: module.chat(messages, max_new_tokens=...)")
        if unknown:
            raise RequestError(f"chat takes no {next(iter(unknown))}. It takes: {', '.join(CHAT_OPTIONS)}, stream.")
        if not isinstance(stream, (bool, np.bool_)):
            raise RequestError(f"stream is True or False, not {stream!r}.")
        options = max_new_tokens, Sampling(temperature, top_p, top_k, seed).warning_if_idle(), stop
        with self._answering({"messages"}):
            from sharkbench.scenarios.generation.reply import Reply  # `load` must not need its packages.

            self._require_chat()
            reply = self._files.use(
                lambda folder: Reply(self.signature, folder, self._pipeline(folder).tokenizer, messages, *options)
            )
        if stream:
            return self._streamed(reply)
        with self._stream() as session:
            while not reply.answer:
                self._advance(session, reply)
        return reply.answer

    def _require_chat(self) -> None:
        assert self.signature.generation
        if self.signature.generation.has_encoder:
            raise RequestError(
                "An encoder-decoder cannot chat. Give single texts or recordings to predict, or to `run`."
            )
        if not self._files.use(self._pipeline).tokenizer.is_chat(True):
            raise RequestError(
                "This model has no chat template, so it can only continue a text. Use predict or `run --text`, or "
                "compile a checkpoint that was tuned for chat."
            )

    def _streamed(self, reply: "Reply") -> Iterator[str]:
        """It holds no stream while its reader has the turn, so it may be left half read."""
        left, ahead = None, RUN_AHEAD
        while not reply.answer:
            try:
                with self._stream() as session:
                    steps = 1
                    if left and self._cached.get(session) is not left:
                        steps, ahead = ahead, 2 * ahead
                    while steps and not reply.answer:
                        self._advance(session, reply)
                        steps -= 1
                    left = self._cached[session]
            except RequestError:
                yield from reply.unread()
                raise
            yield from reply.unread()

    @refusing_bad_indices()
    def _advance(self, session: Any, reply: "Reply") -> None:
        held = self._cached.pop(session, NOTHING)  # It is taken away first, so that a failure leaves no record.
        logits, self._cached[session] = next_logits(
            self._decoder(session), held, reply, reply.tokens, reply.prompt_length, reply.is_seeded
        )
        reply.advance(logits)

    def _generate(self, inputs: Arrays, **options: Any) -> np.ndarray:
        with self._stream() as session:  # A stream has one cache, so it is held for a whole generation.
            self._cached.pop(session, None)
            return generate(self._decoder(session), self.signature, inputs, **options)

    def _decoder(self, session: Any) -> Any:
        return getattr(session, "decoder", None) or CompiledDecoder(self.signature, self._call)

    def _call(self, entry_point: str, inputs: Mapping[str, Any]) -> Arrays:
        """Any call may change the cache, that of `reset` too."""
        with self._stream() as session:
            self._cached.pop(session, None)
            return super()._call(entry_point, inputs)

    def _pipeline(self, folder: Path) -> "GenerationPipeline":
        from sharkbench.scenarios.generation.answers import GenerationPipeline  # `load` must not need its packages.

        if folder not in self._processors:
            self._processors[folder] = GenerationPipeline(self.signature, folder)
        return self._processors[folder]

    def _predict(self, folder: Path, items: list[Item], options: Options) -> list[dict[str, Any]]:
        return list(self._pipeline(folder).answers(self._generate, items, **options))

    def _run_items(self, items: list[Item], options: Options, write: Write, save: Save) -> None:
        """If one answer fails, those before it are still saved."""
        answers = []
        try:
            for answer in self._files.use(self._pipeline).answers(self._generate, items, write=write, **options):
                answers.append(answer)
                write("\n")
                if not answer["is_complete"] and "max_new_tokens" not in options:
                    log.warning("the answer stops at the checkpoint's own maximum length, as it does in Transformers")
        finally:
            tokens = {f"tokens_{number}": np.array(answer["tokens"], np.int64) for number, answer in enumerate(answers)}
            if answers:
                save({"answers": answers}, {"text": np.array([answer["text"] for answer in answers]), **tokens})

    def _run_arrays(self, inputs: dict[str, Any], options: Options) -> Arrays:
        if "source_language" in options:
            raise RequestError("--source-language is for texts. With --inputs, the ids hold the language's token.")
        if options.keys() & {*SAMPLING_OPTIONS, "stop"}:
            raise RequestError("Sampling and --stop are for texts. Leave them out with --inputs.")
        return {"tokens": self.generate(**inputs, **{name: options[name] for name in options if name != "chat"})}
