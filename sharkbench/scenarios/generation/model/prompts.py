"""Makes a generation Workload of a loaded model, with the user's prompts and seeded ones."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.case import MAXIMA, Case
from sharkbench.core.generation import PADDING, Generation
from sharkbench.core.signature import Arrays, EntryPoint, TensorSpec
from sharkbench.core.tasks import AUDIO, MAIN_INPUTS, TEXT
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import CHECKED_PADDINGS, Padding, Request, generate, specs_for
from sharkbench.inputs.npz import given_inputs
from sharkbench.processing.audio import WhisperFeatureExtractor
from sharkbench.processing.items import Item
from sharkbench.processing.text import Tokenizer, padded
from sharkbench.scenarios.generation.decoding.decoder import aligned
from sharkbench.scenarios.generation.model.config import followed_settings, unfollowed_settings
from sharkbench.scenarios.generation.model.layers import is_recurrent
from sharkbench.scenarios.generation.model.shapes import capacity_of, other_widths
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.tasks import Task
from sharkbench.tasks.real_inputs import MAX_DEFAULT_BATCH, items_of
from sharkbench.tasks.shapes import length_limit
from sharkbench.tasks.spec import ModelSpec

# The timed prompt is checked at every step. The shorter ones after it need only show that the cache starts afresh.
LATER_STEPS = 16
# For each other length of an encoder: its own logits, and one step that reads what it left in the cache.
WIDTH_STEPS = 2
FRAME_SECONDS = 0.01


def prompt_specs(config: Any, task: Task, case: Case) -> dict[str, TensorSpec]:
    names = [task.main_input] + ["attention_mask"] * (task.main_input == "input_ids")
    return specs_for(names, _request(config, case))


def conformed(specs: dict[str, TensorSpec], given: Arrays) -> Arrays:
    prompt = EntryPoint(tuple(specs.values()), ()).bind(given)
    if "attention_mask" in prompt and not prompt["attention_mask"].any(axis=1).all():
        raise RequestError("A row of attention_mask in --inputs is all zeros. Give each prompt at least one token.")
    return prompt


def generation_workload(model: Any, task: Task, case: Case, given: Arrays, notes: list[str]) -> GenerationWorkload:
    specs, widths = prompt_specs(model.config, task, case), other_widths(case)
    generation = _generation(model, case, specs[task.main_input])
    if names := ", ".join(generation.unfollowed):
        notes = [*notes, f"Its Artifact will refuse to generate: sharkbench cannot follow the checkpoint's {names}."]

    def drawn(case: Case, padding: Padding, seed: int) -> Arrays:
        return generate(prompt_specs(model.config, task, case), _request(model.config, case), padding, seed)

    assert case.new_tokens
    samples = [(conformed(specs, given), case.new_tokens)] if given else []
    for number, padding in enumerate(CHECKED_PADDINGS):
        steps = min(case.new_tokens, LATER_STEPS) if number else case.new_tokens
        samples.append((drawn(case, padding, SEED + 1 + number), steps))
    for width in widths:
        samples.append((drawn(replace(case, prompt_len=width), "longest", SEED), min(case.new_tokens, WIDTH_STEPS)))
    for prompt, _ in samples if "input_ids" in specs else ():
        ids, positions = aligned(prompt, prompt["input_ids"].shape[1], right=not generation.has_encoder)
        prompt["attention_mask"] = (positions != PADDING).astype(ids.dtype)
        prompt["input_ids"] = ids + (positions == PADDING) * generation.pad_token
    return GenerationWorkload(model.eval(), generation, tuple(specs.values()), samples, notes, int(bool(given)), widths)


def users_prompt(spec: ModelSpec, case: Case, limit: int | None = None) -> tuple[Arrays, list[str]]:
    """One batch from --inputs or from texts or recordings, if any, and notes. `limit` is the model's, in tokens."""
    if not case.items:
        return given_inputs(case), []
    main = prompt_specs(spec.config, spec.task, case)[spec.task.main_input]
    kind = MAIN_INPUTS[main.name]
    items, most = items_of(case, [kind])[kind], case.batch_size or MAX_DEFAULT_BATCH
    rows = list(islice(prompt_rows(items, spec.folder, main, limit), most + 1))
    notes = [f"Of the real {kind}, only the first {most} rows are used."] * (len(rows) > most)
    rows = [rows[number % len(rows)] for number in range(case.batch_size or min(len(rows), most))]
    if kind == AUDIO:
        return {main.name: np.stack(rows)}, notes
    longest, room = max(map(len, rows)), case.prompt_len or case.seq_len
    if room and longest > room:
        raise RequestError(f"A {TEXT} has {longest} tokens, and --prompt-len is {room}. Raise it, or leave it out.")
    margins = (0, 0), (0, (room or longest) - longest)
    return {name: np.pad(array, margins) for name, array in padded([row.tolist() for row in rows]).items()}, notes


def prompt_rows(items: list[Item], folder: Path, main: TensorSpec, limit: int | None) -> Iterator[np.ndarray]:
    if items[0].kind == AUDIO:
        extractor = WhisperFeatureExtractor(folder, *main.shape[1:])
        yield from (window for item in items for window in extractor.windows(extractor.read(item.value)))
        return
    tokenizer = Tokenizer(folder)
    for item in items:
        if not (tokens := tokenizer.encode_prompt(item.value, True, limit or MAXIMA["prompt_len"])):
            raise RequestError(f"The text {item.value[:40]!r} gives no tokens. Give one with words in it.")
        yield np.array(tokens)


def _request(config: Any, case: Case) -> Request:
    return Request(config, case.batch_size or 1, case.prompt_len or 0, is_prompt=not config.is_encoder_decoder)


def _generation(model: Any, case: Case, main: TensorSpec) -> Generation:
    config, vocabulary = model.config, len(model.get_output_embeddings().weight)

    def tokens(name: str, *fallbacks: Any) -> tuple[int, ...]:
        for holder in (model.generation_config, *fallbacks):
            if (value := getattr(holder, name, None)) is not None:
                return tuple(each for each in ([value] if isinstance(value, int) else value) if 0 <= each < vocabulary)
        return ()

    configs = config, config.get_text_config(decoder=True)
    ends = tokens("eos_token_id")
    starts = tokens("decoder_start_token_id") + tokens("bos_token_id")
    starts = starts or tokens("decoder_start_token_id", *configs) + tokens("bos_token_id", *configs)
    if config.is_encoder_decoder and not starts:
        raise RequestError(f"{case.model} names no token to start from. Set decoder_start_token_id in its config.json.")
    return Generation(
        batch_size=case.batch_size or 1,
        num_beams=case.num_beams or 1,
        capacity=capacity_of(case, config),
        vocabulary=vocabulary,
        end_tokens=ends,
        pad_token=(*tokens("pad_token_id", *configs), *ends, 0)[0],
        start_token=starts[0] if config.is_encoder_decoder else None,
        audio_seconds=main.shape[-1] * FRAME_SECONDS if main.name == "input_features" else None,
        limit=getattr(config, "max_target_positions", None) or length_limit(model, config),
        config=followed_settings(model) | ({"num_beams": case.num_beams} if case.num_beams else {}),
        unfollowed=unfollowed_settings(model),
        is_recurrent=is_recurrent(config),
    )
