"""The next message of a conversation, one token at a time."""

from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.signature import Signature
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.answer_text import Answer, AnswerText, stop_strings
from sharkbench.scenarios.generation.decoding.generate import beams_for
from sharkbench.scenarios.generation.decoding.lengths import CONVERSATION, allowed_length, full_cache, longest_prompt
from sharkbench.scenarios.generation.decoding.logits_processors import LogitsProcessors, Prompt
from sharkbench.scenarios.generation.decoding.prompts import bind_prompts
from sharkbench.scenarios.generation.decoding.sampling import Sampling
from sharkbench.scenarios.generation.decoding.stopping_criteria import ends_at_stop_string
from sharkbench.scenarios.generation.languages import generation_config


class Reply:
    """It never calls the model: `advance` takes the logits after `tokens`, until there is an `answer`."""

    def __init__(
        self,
        signature: Signature,
        folder: Path,
        tokenizer: Tokenizer,
        messages: Any,
        max_new_tokens: int | None,
        sampling: Sampling,
        stop: Any,
    ) -> None:
        assert signature.generation
        self._generation = generation = signature.generation
        self._config = config = generation_config(folder, generation, None)
        beams_for(generation, config, max_new_tokens, 1)
        self._pieces: list[str] = []
        self._text = AnswerText(tokenizer, generation, stop_strings(stop), self._pieces.append)
        self.tokens = prompt = tokenizer.encode_conversation(messages, longest_prompt(signature))
        bind_prompts(signature, {"input_ids": [prompt]})
        length = allowed_length(signature, config, len(prompt), 0, max_new_tokens, CONVERSATION)
        self._prompt, self._processors = Prompt(prompt, prompt, length), LogitsProcessors(config, generation)
        self._sample, self._detokenize = sampling.sampler(), tokenizer.decode_all
        self.prompt_length, self.is_seeded = len(prompt), bool(sampling.temperature) and sampling.seed is not None
        self.answer: Answer | None = None

    def advance(self, logits: np.ndarray) -> None:
        used = self.prompt_length
        self._processors.apply(self._prompt, self.tokens[used:], logits)
        self.tokens = [*self.tokens, self._sample(logits)]  # A new list, since the module keeps the last one.
        self._text.add(self.tokens[-1])
        is_at_saved_stop = ends_at_stop_string(self._config, self._detokenize, self.tokens)
        if self._text.has_ended or is_at_saved_stop or len(self.tokens) - used == self._prompt.length:
            self.answer = self._text.finish(is_at_saved_stop)
        elif len(self.tokens) == self._generation.capacity:
            raise full_cache(self._generation, used, CONVERSATION)

    def unread(self) -> list[str]:
        """The pieces of text since the last call."""
        pieces = self._pieces.copy()
        self._pieces.clear()
        return pieces
