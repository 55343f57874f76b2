"""The inputs on which a model that generates is calibrated: the user's prompts, and for 4 bits its own samples."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin

from sharkbench.core.tasks import MAIN_INPUTS
from sharkbench.inputs import SEED
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item, require_kinds
from sharkbench.scenarios.generation.model.prompts import prompt_rows
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.workloads.calibration import SENSITIVITY_TOKENS, Pass

SAMPLES, SAMPLE_TOKENS = 16, 64


def calibration_passes(workload: GenerationWorkload, items: Sequence[Item], context: Context) -> list[Pass]:
    """A decoder after an encoder is not run."""
    return [partial(_answers, workload, row) for row in _rows(workload, items, context)]


def sensitivity_passes(workload: GenerationWorkload, items: Sequence[Item], context: Context) -> list[Pass]:
    """A model's own samples are in its own languages and style, and need no data."""
    model, generation, main = workload.model, workload.generation, workload.specs[0].name
    with suppress(ValueError):  # Each expert then shows as a matmul.
        model.set_experts_implementation("eager")
    given = [{main: torch.from_numpy(row[None])} for row in _rows(workload, items, context)]
    length, count = min(generation.limit or SAMPLE_TOKENS, SAMPLE_TOKENS), SENSITIVITY_TOKENS // SAMPLE_TOKENS
    settings = GenerationConfig(do_sample=True, top_k=0, max_length=length, pad_token_id=generation.pad_token)
    settings.decoder_start_token_id = generation.start_token
    with torch.random.fork_rng([]), torch.no_grad(), patch.object(model, "generation_config", settings):
        torch.manual_seed(SEED)
        sample = partial(GenerationMixin.generate, model)
        if generation.has_encoder:
            prompts = (prompt for prompt, _ in workload.samples[workload.given :][:count])
            given = given or [{name: torch.from_numpy(each[:1]) for name, each in prompt.items()} for prompt in prompts]
            inputs = [each | {"decoder_input_ids": sample(**each)} for each in given]
        else:
            firsts = torch.randint(generation.vocabulary, (SAMPLES, 2))
            start: Any = getattr(model.config, "bos_token_id", None)
            if start in range(generation.vocabulary):
                firsts[::2, 0] = start  # Some models have never seen a text without it, and some never one with it.
            samples = sample(input_ids=firsts, attention_mask=torch.ones_like(firsts))
            inputs = [*given, *({main: each} for each in samples.split(count))]
    return [partial(_fisher_weighted, model, each) for each in inputs]


def _fisher_weighted(model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """The squares of small changes in these sum to twice the KL divergence."""
    scores = model(**inputs, use_cache=False)[0].log_softmax(-1)
    return scores * (scores.detach() / 2).exp()


def _rows(workload: GenerationWorkload, items: Sequence[Item], context: Context) -> list[np.ndarray]:
    if not items:
        return []
    require_kinds(items, [MAIN_INPUTS[workload.specs[0].name]])
    rows = islice(prompt_rows(list(items), context.folder, workload.specs[0], None), len(items))
    return [row[:SENSITIVITY_TOKENS] if row.ndim == 1 else row for row in rows]


def _answers(workload: GenerationWorkload, row: np.ndarray) -> torch.Tensor:
    inputs = {workload.specs[0].name: torch.from_numpy(row[None])}
    if workload.generation.has_encoder:
        return workload.model.get_encoder()(**inputs)[0]
    return workload.model(**inputs, use_cache=False)[0]
