"""From a caller's prompts to new tokens, as the checkpoint's generation config asks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sharkbench.core.generation import PADDING, Generation
from sharkbench.core.signature import Arrays, Signature
from sharkbench.errors import RequestError
from sharkbench.scenarios.generation.decoding.config import Config, refuse_unfollowed
from sharkbench.scenarios.generation.decoding.decoder import Decoder
from sharkbench.scenarios.generation.decoding.forced_prompt import forced_decoder_prompt
from sharkbench.scenarios.generation.decoding.lengths import allowed_length, full_cache
from sharkbench.scenarios.generation.decoding.logits_processors import LogitsProcessors, Prompt
from sharkbench.scenarios.generation.decoding.prompts import batches, bind_prompts
from sharkbench.scenarios.generation.decoding.sampling import GREEDY, Sampling
from sharkbench.scenarios.generation.decoding.search import Rules, search
from sharkbench.scenarios.generation.decoding.stopping_criteria import Detokenize, ends_at_stop_string


def generate(
    decoder: Decoder,
    signature: Signature,
    given: Mapping[str, Any],
    detokenize: Detokenize,
    config: Config,
    max_new_tokens: int | None = None,
    num_beams: int | None = None,
    emit: Callable[[np.ndarray], object] = lambda tokens: None,
    has_ended: Callable[[int], bool] = lambda row: False,
    sampling: Sampling = GREEDY,
) -> np.ndarray:
    """Each prompt's new tokens, with PADDING after their end. A prompt's own padding counts towards no length.

    `has_ended` says whether the caller wants no more of a batch's row, after what `emit` has got.
    """
    generation = decoder.generation
    beams = beams_for(generation, config, max_new_tokens, num_beams, sampling)
    prompts, forced = bind_prompts(signature, given), forced_decoder_prompt(config)
    processors = LogitsProcessors(config, generation)

    def length_for(source: list[int]) -> int | None:
        return allowed_length(signature, config, len(source), len(forced), max_new_tokens)

    def answer(batch: Arrays, count: int) -> np.ndarray:
        sources, logits = _sources(batch), decoder.prefill(batch)
        before = sources if generation.start_token is None else [[generation.start_token]] * len(sources)
        for choices in map(np.array, forced):
            tokens = choices[logits[:, choices].argmax(axis=1)]
            before = [[*row, token] for row, token in zip(before, tokens.tolist(), strict=True)]
            logits = decoder.decode(tokens.repeat(generation.num_beams))[:: generation.num_beams]
        own = [Prompt(source, seen, length_for(source)) for source, seen in zip(sources, before, strict=True)]
        samplers = [sampling.sampler() for _ in own]

        def stops(number: int, tokens: list[int]) -> bool:
            if number >= count or has_ended(number):  # A row that only fills the batch ends at once.
                return True
            return "stop_strings" in config and ends_at_stop_string(config, detokenize, before[number] + tokens)

        rules = Rules(
            [min(each.length or generation.capacity, generation.capacity - len(each.before)) for each in own],
            generation.end_tokens,
            beams,
            config.get("length_penalty", 1.0),
            config.get("early_stopping", False),
            lambda number, tokens, scores: processors.apply(own[number], tokens, scores),
            stops,
            lambda number, scores: samplers[number](scores),
            emit=emit,
        )
        rows = search(decoder, logits, rules)
        for number, (prompt, row) in enumerate(zip(own, rows, strict=True)):
            found = row[row != PADDING].tolist()
            if len(found) != prompt.length and not rules.ends(number, found):
                raise full_cache(generation, len(prompt.before))
        return rows[:count]

    for source in _sources(prompts):  # So that a prompt is refused before any work.
        length_for(source)
    answers = [answer(batch, count) for batch, count in batches(prompts, generation.batch_size)]
    width = max(each.shape[1] for each in answers)
    return np.vstack([np.pad(each, [(0, 0), (0, width - each.shape[1])], constant_values=PADDING) for each in answers])


def beams_for(
    generation: Generation,
    config: Config,
    max_new_tokens: int | None,
    num_beams: int | None,
    sampling: Sampling = GREEDY,
) -> int:
    """Refuses a search that this Artifact cannot make."""
    refuse_unfollowed(generation.unfollowed)
    for name, value in (("max_new_tokens", max_new_tokens), ("num_beams", num_beams)):
        if value is not None and not (isinstance(value, (int, np.integer)) and value is not True and value >= 1):
            raise RequestError(f"{name} must be a whole number from 1, not {value!r}.")
    if sampling.temperature:
        if (num_beams or 1) > 1:
            raise RequestError("Sampling follows one beam. Leave out either the temperature or the number of beams.")
        return 1
    beams = num_beams or config.get("num_beams", generation.num_beams)
    if beams > generation.num_beams:
        raise RequestError(
            f"This Artifact's cache has rows for {generation.num_beams} of the {beams} beams that "
            f"{'were asked for' if num_beams else 'its checkpoint searches with'}. Compile with --num-beams {beams}, "
            f"or give num_beams={generation.num_beams} (--num-beams for `run`)."
        )
    return beams


def _sources(prompts: Arrays) -> list[list[int]]:
    if "input_ids" not in prompts:
        return [[] for _ in next(iter(prompts.values()))]
    return [ids[mask > 0].tolist() for ids, mask in zip(prompts["input_ids"], prompts["attention_mask"], strict=True)]
