"""Builds the Golden of a generation task with Transformers' own loop: tokens, and a bounded sample of logits."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sharkbench.core.errors import StageError
from sharkbench.core.generation import Generation
from sharkbench.core.golden import GENERATE, Golden
from sharkbench.core.signature import Arrays, Signature
from sharkbench.measure.distance import Distance, distance
from sharkbench.measure.generation_check import follow_script, sample_of
from sharkbench.measure.reference import FP32_BOUND, MODEL_FAULT, Float64, could_matter, write_set
from sharkbench.measure.rounding import Rounding, with_bounds
from sharkbench.models.generation.own_loop import OwnLoop
from sharkbench.models.generation.workload import Generative
from sharkbench.models.sources.base import SEED

# Logits kept for one set, and the fewest for one row at one step. The likeliest tokens are always among them.
SAMPLE_SIZE, MIN_COLUMNS, LIKELIEST = 1 << 18, 128, 16
# These are run a second time, and in float64, which is too slow to run to the end without cause.
PROBE_STEPS, ROUNDED_STEPS = 4, 16
log = logging.getLogger(__name__)


def build_generation_golden(folder: Path, workload: Generative, precision: str = "fp32") -> None:
    loop, generation, sets = OwnLoop(workload), workload.generation, []
    rounding = Rounding(precision, list(workload.tensors().values()))
    moved: list[Distance] = []
    for number, (prompt, steps) in enumerate(workload.samples):
        script, logits = _record(loop, generation, prompt, steps)
        if np.isnan(logits).any():
            step = np.argwhere(np.isnan(logits))[0, 0]
            raise StageError("check", f"In PyTorch itself, the logits are NaN at step {step}. {MODEL_FAULT}")
        probe = {name: array[:PROBE_STEPS] for name, array in script.items()}
        if number and not distance(_replay(loop, prompt, probe), logits[:PROBE_STEPS]).within(FP32_BOUND):
            raise StageError("check", f"In PyTorch itself, two runs of one prompt differ. {MODEL_FAULT}")
        exact = _in_float64(loop, prompt, probe) if precision == "fp32" else {}
        if precision != "fp32":
            with rounding:
                rounded = _replay(loop, prompt, {name: array[:ROUNDED_STEPS] for name, array in script.items()})
            moved += map(distance, rounded, logits)
        is_needed = exact and (
            could_matter(_at_worst_step(logits[:PROBE_STEPS], exact["logits"]), FP32_BOUND)
            or could_matter(_at_worst_step(_nudged(loop, workload.model, prompt, script), logits), FP32_BOUND)
        )
        exact = _in_float64(loop, prompt, script) if is_needed else {}
        if not number:
            is_greedy = generation.num_beams == 1
            script["answer"] = script["tokens"].T if is_greedy else loop.generate(prompt, steps, lambda: None)
        outputs, bounds = {"logits": logits}, {"logits": FP32_BOUND}
        written = write_set(folder, f"set{number}", GENERATE, prompt, outputs, bounds, exact, _at_worst_step)
        files = {name: f"set{number}_{name}.npy" for name in script}
        for name, file in files.items():
            np.save(folder / file, np.ascontiguousarray(script[name]))
        sets.append(replace(written, script=files))
    golden = Golden(folder, f"torch {torch.__version__}", Signature({}, generation=generation), sets)
    (golden if precision == "fp32" else with_bounds(golden, precision, {"logits": moved})).save()


def _record(loop: OwnLoop, generation: Generation, prompt: Arrays, steps: int) -> tuple[Arrays, np.ndarray]:
    """With beams, rows are shuffled at random and take their own best tokens, so the cache's reordering is checked."""
    rng, rows, beams = np.random.default_rng(SEED), np.arange(generation.rows), generation.num_beams
    width = min(max(SAMPLE_SIZE // (steps * len(rows)), MIN_COLUMNS), generation.vocabulary)
    # Each step takes the next stretch of a shuffled vocabulary, so that all of it is covered in time.
    shuffled = rng.permutation(generation.vocabulary)
    script: dict[str, list[np.ndarray]] = {"tokens": [], "columns": [], **({"sources": []} if beams > 1 else {})}
    samples: list[np.ndarray] = []

    def steer(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        best = torch.from_numpy(logits).topk(min(max(LIKELIEST, beams), generation.vocabulary)).indices.numpy()
        stretch = shuffled.take(np.arange(width) + len(samples) * width, mode="wrap")
        script["columns"].append(np.hstack([best, np.tile(stretch, (len(rows), 1))]).astype(np.int32))
        samples.append(sample_of(logits, script["columns"][-1]))
        if beams == 1:
            script["tokens"].append(logits.argmax(axis=1))
            return script["tokens"][-1], None
        script["sources"].append(rows // beams * beams + rng.integers(beams, size=len(rows)))
        script["tokens"].append(best[script["sources"][-1], rows % beams % best.shape[1]])
        return script["tokens"][-1], script["sources"][-1]

    loop.follow(prompt, steps, steer)
    return {name: np.stack(arrays) for name, arrays in script.items()}, np.stack(samples)


def _replay(loop: OwnLoop, prompt: Arrays, script: Arrays) -> np.ndarray:
    samples = []
    follow_script(loop, prompt, script, lambda step, logits: samples.append(sample_of(logits, script["columns"][step])))
    return np.stack(samples)


def _at_worst_step(actual: np.ndarray, expected: np.ndarray) -> Distance:
    """The check judges each step by itself."""
    steps = list(map(distance, actual, expected))
    return Distance(max(step.whole for step in steps), max(step.element for step in steps), ())


def _nudged(loop: OwnLoop, model: torch.nn.Module, prompt: Arrays, script: Arrays) -> np.ndarray:
    """With embeddings that are off by their last bit, every sum rounds anew. That shows a late step that is touchy."""

    def nudge(_module: torch.nn.Module, _inputs: object, output: object) -> object:
        return torch.nextafter(output, output * 2) if isinstance(output, torch.Tensor) else output

    with ExitStack() as hooks:
        for table in (each for each in model.modules() if isinstance(each, torch.nn.Embedding)):
            hooks.enter_context(table.register_forward_hook(nudge))
        return _replay(loop, prompt, script)


def _in_float64(loop: OwnLoop, prompt: Arrays, script: Arrays) -> Arrays:
    """Empty if the model cannot run so. Then the plain bound alone decides."""
    try:
        with Float64():
            return {"logits": _replay(loop, prompt, script)}
    except Exception:
        log.debug("the model does not run in float64", exc_info=True)
        return {}
