"""How a checkpoint is sized and loaded for generation."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.case import TYPE_FIELDS, Case
from sharkbench.core.tasks import TEXT
from sharkbench.processing.resolved import Resolved
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.model import prompts, shapes
from sharkbench.scenarios.generation.model.languages import save_languages
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.tasks.footprint import Footprint
from sharkbench.tasks.parts import Part
from sharkbench.tasks.refusing import refusing
from sharkbench.tasks.spec import ModelSpec
from sharkbench.tasks.tokenizer import LibraryTokenizer

SMALL_NEW_TOKENS = 8


class GenerationSpec(ModelSpec):
    needs_tokenizer = True

    @property
    def parts(self) -> list[Part]:
        (part,) = super().parts
        return [_EncoderDecoder(**vars(part)) if self.config.is_encoder_decoder else part]

    def fill_shapes(self, case: Case, limit: int | None) -> Case:
        self.refuse_unused(case, *TYPE_FIELDS)
        given = prompts.users_prompt(self, case, limit)[0]
        case = shapes.fill_lengths(case, self.task, self.config, limit, given)
        if given and not self.may_add_tokens:
            prompts.conformed(prompts.prompt_specs(self.config, self.task, case), given)
        return case

    def footprint(self, case: Case) -> Footprint:
        return Footprint(cache_bytes=shapes.cache_bytes(case, self.config), cache_lengths=("prompt_len", "new_tokens"))

    def workload(self, model: Any, case: Case, notes: list[str]) -> GenerationWorkload:
        with refusing(case, "Transformers"):
            given, more = prompts.users_prompt(self, case)
        return prompts.generation_workload(model, self.task, case, given, notes + more)

    def keep_tokenizer(self, output: Path, library: LibraryTokenizer, resolved: Resolved) -> Resolved:
        if library.backend and self.parts[0].kind == TEXT:
            # A prompt is never truncated, so one that the library cuts at its limit shows nothing.
            limit = resolved.max_length and resolved.max_length - 1
            library.require_same_tokens(partial(Tokenizer(output).encode, chat=False), limit)
        save_languages(library.tokenizer, output)
        return replace(resolved, cleans_spaces=_cleans_spaces(library.tokenizer))

    def small_case(self, case: Case) -> Case:
        return replace(case, seq_len=None, prompt_len=case.seq_len, new_tokens=SMALL_NEW_TOKENS)


class _EncoderDecoder(Part):
    """One forward pass of it needs the decoder's tokens too."""

    @property
    def input_names(self) -> list[str]:
        return [self.main_input, "decoder_input_ids"]


def _cleans_spaces(tokenizer: Any) -> bool:
    """Transformers follows the saved setting for only some kinds of tokenizer."""
    try:
        tokens = tokenizer.encode("a . b ' c", add_special_tokens=False)
    except Exception:  # A vocabulary with no token for what is unknown cannot spell every text.
        return False
    return tokenizer.decode(tokens) != tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
