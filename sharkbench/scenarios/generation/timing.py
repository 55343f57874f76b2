"""From the times of a generation's steps to its figures. docs/generation.md defines them."""

from collections.abc import Callable, Mapping

import numpy as np

from sharkbench.core.golden import Golden
from sharkbench.core.result import GenerationSpeed, Speedup
from sharkbench.measure.race import Timing
from sharkbench.measure.statistics import Samples, speedup

Part = Callable[[list[float]], float]
PERCENTILES = {"p10": 10, "median": 50, "p90": 90, "max": 100}


def generation_speed(golden: Golden, own: Timing, others: Mapping[str, Timing]) -> GenerationSpeed:
    generation, prompt = golden.signature.generation, golden.inputs(golden.sets[0])
    assert generation
    by_process = [[[1e3 * each for each in steps] for one in rounds for steps in one.steps] for rounds in own.rounds]
    steps_ms = np.concatenate(by_process)
    first_ms, later_ms = float(np.median(steps_ms[:, 0])), steps_ms[:, 1:]
    prompt_tokens = int(prompt["attention_mask"].sum()) if "attention_mask" in prompt else None
    audio_ms = generation.audio_seconds and 1e3 * generation.audio_seconds * generation.batch_size

    def speedups(part: Part) -> dict[str, Speedup]:
        return {name: speedup(_samples(own, part), _samples(other, part)) for name, other in others.items()}

    decodes = bool(later_ms.size)
    return GenerationSpeed(
        first_token_ms=first_ms,
        prefill_tokens_per_s=prompt_tokens and 1e3 * prompt_tokens / first_ms,
        tokens_per_s=1e3 * generation.batch_size / float(np.median(later_ms.mean(axis=1))) if decodes else None,
        token_ms={name: float(np.percentile(later_ms, at)) for name, at in PERCENTILES.items()} if decodes else None,
        real_time_factor=audio_ms and float(np.median(steps_ms.sum(axis=1))) / audio_ms,
        prefill_speedup=speedups(lambda steps: steps[0]),
        decode_speedup=speedups(lambda steps: sum(steps[1:])) if decodes else {},
        steps_ms=by_process,
    )


def _samples(timing: Timing, part: Part) -> Samples:
    return [[list(map(part, one.steps)) for one in rounds] for rounds in timing.rounds]
