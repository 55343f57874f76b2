"""The inputs on which a model that generates is calibrated: the user's prompts. A decoder after an encoder is not."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch

from sharkbench.core.tasks import MAIN_INPUTS
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item, require_kinds
from sharkbench.scenarios.generation.model.prompts import prompt_rows
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.workloads.calibration import Pass

# A backward pass keeps every activation.
MAX_TOKENS = 256


def calibration_passes(workload: GenerationWorkload, items: Sequence[Item], context: Context) -> list[Pass]:
    if not items:
        return []
    require_kinds(items, [MAIN_INPUTS[workload.specs[0].name]])
    rows = islice(prompt_rows(list(items), context.folder, workload.specs[0], None), len(items))
    return [partial(_answers, workload, row[:MAX_TOKENS] if row.ndim == 1 else row) for row in rows]


def _answers(workload: GenerationWorkload, row: np.ndarray) -> torch.Tensor:
    inputs = {workload.specs[0].name: torch.from_numpy(row[None])}
    if workload.generation.has_encoder:
        return workload.model.get_encoder()(**inputs)[0]
    return workload.model(**inputs, use_cache=False)[0]
