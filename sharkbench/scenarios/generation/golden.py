"""Builds the Golden of a generation task with Transformers' own loop: tokens, and a bounded sample of logits."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sharkbench.core.generation import Generation
from sharkbench.core.golden import FP32_BOUND, Bound, Expected, Golden, GoldenSet
from sharkbench.core.precision import Precision
from sharkbench.core.signature import Arrays, Signature
from sharkbench.errors import model_fault
from sharkbench.measure import bounds
from sharkbench.measure.distance import Distance, distance, scale_of
from sharkbench.measure.golden_sets import write_set
from sharkbench.measure.noise import Noise, noise_of
from sharkbench.measure.second_opinion import Float64, could_matter, second_bound, wide_layers
from sharkbench.measure.simulation import Scheme, Simulation
from sharkbench.scenarios.generation.check import GENERATE, LIMITS, logit_variation
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.scenarios.generation.recording import chunks_give, record, record_in_chunks, replay, replay_in_chunks
from sharkbench.scenarios.generation.transformers_loop import TransformersLoop

# These are run a second time, and in float64, which is too slow to run to the end without cause.
PROBE_STEPS = 4
SIMULATED_STEPS = 32
LIMITS_FILE = "limits.npy"
log = logging.getLogger(__name__)


def build_generation_golden(folder: Path, workload: GenerationWorkload, precision: Precision) -> None:
    loop, generation, sets = TransformersLoop(workload), workload.generation, []
    for number, (prompt, steps) in enumerate(workload.samples):
        # In a lower precision, a free run soon leaves the reference's tokens anyway.
        script, logits = (record if precision.is_full else record_in_chunks)(loop, generation, prompt, steps)
        if np.isnan(logits).any():
            step = np.argwhere(np.isnan(logits))[0, 0]
            raise model_fault(f"In PyTorch itself, the logits are NaN at step {step}.")
        if number and not distance(replay(loop, prompt, script, PROBE_STEPS), logits[:PROBE_STEPS]).within(FP32_BOUND):
            raise model_fault("In PyTorch itself, two runs of one prompt differ.")
        written = write_set(folder, f"set{number}", GENERATE, prompt, {"logits": logits}, {"logits": FP32_BOUND})
        exact = _second_opinion(loop, workload, prompt, script, logits) if precision.is_full else None
        if exact is not None and (second := second_bound(_at_worst_step(logits, exact), FP32_BOUND)):
            np.save(folder / (file := f"set{number}_exact0.npy"), exact)
            written.outputs["logits"] = replace(written.outputs["logits"], exact=file, exact_bound=second)
        # Each is the first set of a copy, whose free run is checked and timed.
        if number in (0, workload.given) and generation.num_beams > 1:
            script |= _beam_search(loop, generation, prompt, steps)
        files = {name: f"set{number}_{name}.npy" for name in script}
        for name, file in files.items():
            np.save(folder / file, np.ascontiguousarray(script[name]))
        sets.append(replace(written, script=files, private=number < workload.given))
    golden = Golden(folder, f"torch {torch.__version__}", Signature({}, generation=generation), sets, precision.name)
    (golden if precision.is_full else _with_earned_bound(golden, loop, workload, precision)).save()


def _with_earned_bound(
    golden: Golden, loop: TransformersLoop, workload: GenerationWorkload, precision: Precision
) -> Golden:
    """Rounding errors have a long tail, so every step is allowed the largest that any step earned."""
    replays = [_replay_to_simulate(golden, each, loop, precision) for each in golden.sets]
    steps = [
        step
        for each, (_, count) in zip(golden.sets, replays, strict=True)
        for step in golden.array(each.outputs["logits"].file)[:count]
    ]

    def noise(coarse: bool) -> list[list[Noise]]:
        with Simulation(Scheme(precision, coarse, has_cache=True), workload.model.parameters()):
            rounded = [step for run, _ in replays for step in run()]
        return [[noise_of(*pair) or Noise(0)] for pair in zip(rounded, steps, strict=True)]

    def with_widest(earned: list[Bound], rare: list[float]) -> Golden:
        """So many steps as were `rare` may be as far off as those."""
        sets, limits = [], [(bounds.usual_error(precision, steps, coarse), bounds.USUAL_SHARE)]
        if rare:
            sizes = [scale_of(step)[1] for step in steps]
            widest = max(np.multiply([each.whole for each in earned], sizes))
            limits.append((widest, len(rare) / len(steps)))
            earned = [replace(each, whole=max(widest, *rare) / size) for each, size in zip(earned, sizes, strict=True)]
        np.save(golden.folder / LIMITS_FILE, limits)
        for number, each in enumerate(golden.sets):
            logits = each.outputs["logits"].file
            rows = np.array([*map(astuple, bounds.widest_for(golden.array(logits), steps, earned))])
            np.save(golden.folder / (file := f"set{number}_bounds.npy"), rows)
            outputs = {"logits": Expected(logits, Bound(*rows.max(axis=0).tolist()))}
            sets.append(replace(each, outputs=outputs, script=each.script | {"bounds": file, LIMITS: LIMITS_FILE}))
        return replace(golden, sets=sets)

    coarse, spread = noise(coarse=True), logit_variation(golden).spread
    earned = bounds.earned_bounds(precision, steps, [FP32_BOUND] * len(steps), coarse, spread)
    if not bounds.is_loose(steps, earned, spread):
        return with_widest(earned, [])
    fine = coarse if precision.changes_model else noise(coarse=False)
    rare = bounds.rare_errors(steps, fine, spread)
    narrowed = with_widest(bounds.capped(steps, earned, fine, spread), rare)
    return narrowed if logit_variation(narrowed).tells else with_widest(earned, rare)


def _replay_to_simulate(
    golden: Golden, golden_set: GoldenSet, loop: TransformersLoop, precision: Precision
) -> tuple[Callable[[], np.ndarray], int]:
    """And how many steps it takes. With 4 bits that is all, since no coarse rounding leaves room for the others."""
    prompt, logits = golden.inputs(golden_set), golden.array(golden_set.outputs["logits"].file)
    script = {name: golden.array(file) for name, file in golden_set.script.items() if name != "gaps"}
    was_in_chunks = "answer" in script and script.pop("answer").shape[1] < len(logits)
    count = len(logits) if was_in_chunks or precision.changes_model else SIMULATED_STEPS
    if was_in_chunks or (count > SIMULATED_STEPS and chunks_give(logits, loop, prompt, script)):
        return partial(replay_in_chunks, loop, prompt, script), count
    return partial(replay, loop, prompt, script, count), count


def _beam_search(loop: TransformersLoop, generation: Generation, prompt: Arrays, steps: int) -> Arrays:
    """The `answer`, and the `gaps`: for each prompt, the nearest tie that decided what the search kept."""
    beams = generation.num_beams
    scores = torch.full((generation.batch_size, beams), -torch.inf).index_fill(1, torch.tensor(0), 0)
    gaps = []

    def teacher(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal scores
        totals = torch.from_numpy(logits).log_softmax(1).unflatten(0, scores.shape) + scores[..., None]
        best, places = totals.flatten(1).topk(beams + 1)
        gaps.append((best[:, -2] - best[:, -1]).numpy())
        scores, places = best[:, :beams], places[:, :beams].numpy()
        sources, tokens = np.divmod(places, logits.shape[1])
        return tokens.ravel(), (sources + beams * np.arange(len(places))[:, None]).ravel()

    loop.teacher_force(prompt, steps, teacher)
    gaps[-1] = (scores[:, 0] - scores[:, 1]).numpy()  # At the end, only the winner matters.
    return {"answer": loop.generate(prompt, steps, lambda: None), "gaps": np.nan_to_num(np.min(gaps, axis=0))}


def _second_opinion(
    loop: TransformersLoop, workload: GenerationWorkload, prompt: Arrays, script: Arrays, logits: np.ndarray
) -> np.ndarray | None:
    """The float64 run is slow, so it is taken to the end only if it could matter."""
    if (start := _in_float64(loop, prompt, script, PROBE_STEPS)) is None:
        return None
    if could_matter(_at_worst_step(logits[:PROBE_STEPS], start), FP32_BOUND) or could_matter(
        _at_worst_step(_nudged(loop, workload.model, prompt, script), logits), FP32_BOUND
    ):
        return _in_float64(loop, prompt, script)
    return None


def _at_worst_step(actual: np.ndarray, expected: np.ndarray) -> Distance:
    """The check judges each step by itself."""
    steps = list(map(distance, actual, expected))
    return Distance(max(step.whole for step in steps), max(step.element for step in steps), ())


def _nudged(loop: TransformersLoop, model: torch.nn.Module, prompt: Arrays, script: Arrays) -> np.ndarray:
    """With embeddings that are off by their last bit, every sum rounds anew. That shows a late step that is touchy."""

    def nudge(_module: torch.nn.Module, _inputs: object, output: object) -> object:
        return torch.nextafter(output, output * 2) if isinstance(output, torch.Tensor) else output

    with ExitStack() as hooks:
        for table in (each for each in model.modules() if isinstance(each, torch.nn.Embedding)):
            hooks.enter_context(table.register_forward_hook(nudge))
        return replay(loop, prompt, script)


def _in_float64(loop: TransformersLoop, prompt: Arrays, script: Arrays, steps: int | None = None) -> np.ndarray | None:
    """None if the model cannot run so. Then the plain bound alone decides."""
    try:
        with Float64(), wide_layers():
            return replay(loop, prompt, script, steps)
    except Exception:
        log.debug("the model does not run in float64", exc_info=True)
        return None
