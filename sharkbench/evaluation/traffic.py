"""The requests that are timed: some of the user's rows, spread over their lengths."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sharkbench.core.golden import Golden
from sharkbench.evaluation.scorers import Scorer
from sharkbench.evaluation.scoring import Sampled, serving_of
from sharkbench.measure.race import SET_SECONDS
from sharkbench.pipeline.load import Traffic
from sharkbench.processing.context import Context

# Multiples of the usual numbers of streams.
REQUEST_COUNTS = (64, 32, 16, 8, 4)


def traffic_of(sample: list[Sampled], scorer: Scorer, batch_size: int, row_seconds: float) -> Traffic:
    """As many as all engines together serve in about the time of one set. Each stands for a like share of the rows."""
    seconds = row_seconds * batch_size
    count = next((each for each in REQUEST_COUNTS if each * seconds <= SET_SECONDS), REQUEST_COUNTS[-1])
    by_length = sorted(sample, key=lambda each: each.length)
    places = (np.arange(count * batch_size) + 0.5) * len(sample) / (count * batch_size)
    rows = [by_length[int(place)] for place in places]
    random.Random(0).shuffle(rows)
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    return Traffic(partial(_requests, batches, scorer.context, scorer.options), count, batch_size, seconds)


def _requests(
    batches: list[list[Sampled]], context: Context, options: dict[str, Any], loaded: Any, golden: Golden
) -> list[Callable[[], object]]:
    serving = serving_of(loaded, golden, context, options)
    return [
        serving.request([item for row in rows for item in row.items], max(row.new_tokens or 0 for row in rows) or None)
        for rows in batches
    ]
