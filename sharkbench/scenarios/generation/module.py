"""A loaded Artifact that generates tokens."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sharkbench.core.generation import PADDING
from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.ops.indices import refusing_bad_indices
from sharkbench.processing.items import Item
from sharkbench.processing.module import GENERATION_OPTIONS, Module, Options, Save, Write
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder
from sharkbench.scenarios.generation.decoding.generate import generate
from sharkbench.scenarios.generation.languages import generation_config

if TYPE_CHECKING:
    from sharkbench.scenarios.generation.answers import GenerationPipeline

log = logging.getLogger(__name__)


class GeneratingModule(Module):
    _keeps_state = False

    @property
    def _options(self) -> tuple[str, ...]:
        return (*GENERATION_OPTIONS, "chat")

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

    def _generate(self, inputs: Arrays, **options: Any) -> np.ndarray:
        with self._stream() as session:  # A stream has one cache, so it is held for a whole generation.
            decoder = getattr(session, "decoder", None) or CompiledDecoder(self.signature, self._call)
            return generate(decoder, self.signature, inputs, **options)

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
        return {"tokens": self.generate(**inputs, **{name: options[name] for name in options if name != "chat"})}
