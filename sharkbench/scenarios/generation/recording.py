"""Records the script that engines are teacher-forced with: its tokens, and a bounded sample of each step's logits."""

import logging

import numpy as np
import torch

from sharkbench.core.generation import Generation
from sharkbench.core.golden import FP32_BOUND
from sharkbench.core.signature import Arrays
from sharkbench.inputs import SEED
from sharkbench.measure.distance import distance
from sharkbench.measure.replay import sample_of
from sharkbench.scenarios.generation.check import LIKELIEST, force_script
from sharkbench.scenarios.generation.transformers_loop import TransformersLoop

# Logits kept for one set, and the fewest for one row at one step. The likeliest tokens are always among them.
SAMPLE_SIZE, MIN_COLUMNS = 1 << 18, 128
# A long script has so many tokens of the model's own choice, and goes on with random phrases of those.
CHOSEN_STEPS, PHRASE_TOKENS = 128, 16
# Fewer than CHOSEN_STEPS, so that those always show whether one chunk follows on from another.
CHUNK_TOKENS = 96
log = logging.getLogger(__name__)


class _Recorder:
    def __init__(self, generation: Generation, steps: int) -> None:
        self.rng, self._generation = np.random.default_rng(SEED), generation
        self._width = min(max(SAMPLE_SIZE // (steps * generation.rows), MIN_COLUMNS), generation.vocabulary)
        # Each step takes the next stretch of a shuffled vocabulary, so that all of it is covered in time.
        self._shuffled = self.rng.permutation(generation.vocabulary)
        self.samples, self.tokens, self.columns, self.sources = (list[np.ndarray]() for _ in range(4))

    def keep(self, logits: np.ndarray) -> np.ndarray:
        """Gives each row's likeliest tokens."""
        count = min(max(LIKELIEST, self._generation.num_beams), self._generation.vocabulary)
        best = torch.from_numpy(logits).topk(count).indices.numpy()
        stretch = self._shuffled.take(np.arange(self._width) + len(self.samples) * self._width, mode="wrap")
        self.columns.append(np.hstack([best, np.tile(stretch, (len(logits), 1))]).astype(np.int32))
        self.samples.append(sample_of(logits, self.columns[-1]))
        return best

    def teach(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Beams are shuffled at random and take their own best tokens, so the cache's reordering is checked."""
        best, rows, beams = self.keep(logits), np.arange(len(logits)), self._generation.num_beams
        if beams == 1:
            self.tokens.append(logits.argmax(axis=1))
            return self.tokens[-1], None
        self.sources.append(rows // beams * beams + self.rng.integers(beams, size=len(rows)))
        self.tokens.append(best[self.sources[-1], rows % beams % best.shape[1]])
        return self.tokens[-1], self.sources[-1]

    def result(self, chosen_steps: int) -> tuple[Arrays, np.ndarray]:
        script = {"tokens": np.stack(self.tokens), "columns": np.stack(self.columns)}
        more = {"sources": np.stack(self.sources)} if self.sources else {"answer": script["tokens"][:chosen_steps].T}
        return script | more, np.stack(self.samples)


def record(loop: TransformersLoop, generation: Generation, prompt: Arrays, steps: int) -> tuple[Arrays, np.ndarray]:
    """The script and its logits. Without beams, its `answer` has the tokens that the model chose: here, all of them."""
    recorder = _Recorder(generation, steps)
    loop.teacher_force(prompt, steps, recorder.teach)
    return recorder.result(steps)


def record_in_chunks(
    loop: TransformersLoop, generation: Generation, prompt: Arrays, steps: int
) -> tuple[Arrays, np.ndarray]:
    """The same, with later tokens that are known beforehand, so that the weights are read once for many of them."""
    if steps <= 2 * CHOSEN_STEPS or not loop.reads_chunks:
        return record(loop, generation, prompt, steps)
    recorder, again = _Recorder(generation, steps), list[np.ndarray]()
    loop.teacher_force(prompt, CHOSEN_STEPS, recorder.teach)
    starts = recorder.rng.integers(CHOSEN_STEPS - PHRASE_TOKENS, size=steps)
    places = (starts[:, None] + np.arange(PHRASE_TOKENS)).ravel()[: steps - CHOSEN_STEPS]
    recorder.tokens += [recorder.tokens[place] for place in places]

    def see(step: int, logits: np.ndarray) -> None:
        if step >= CHOSEN_STEPS:
            recorder.keep(logits)
            return
        again.append(sample_of(logits, recorder.columns[step]))
        if len(again) == CHOSEN_STEPS and not _are_alike(np.stack(again), np.stack(recorder.samples)):
            raise ValueError("chunks give other logits than steps")

    try:
        loop.read_chunks(prompt, np.stack(recorder.tokens), CHUNK_TOKENS, see)
        if len(recorder.samples) != steps:
            raise ValueError("chunks give no logits for some tokens")
    except Exception:
        log.debug("the model is recorded step by step", exc_info=True)
        return record(loop, generation, prompt, steps)
    return recorder.result(CHOSEN_STEPS)


def replay(loop: TransformersLoop, prompt: Arrays, script: Arrays, steps: int | None = None) -> np.ndarray:
    samples, script = [], {name: np.array(array[:steps]) for name, array in script.items()}
    force_script(loop, prompt, script, lambda step, logits: samples.append(sample_of(logits, script["columns"][step])))
    return np.stack(samples)


def replay_in_chunks(loop: TransformersLoop, prompt: Arrays, script: Arrays) -> np.ndarray:
    samples, columns = [], script["columns"]
    loop.read_chunks(
        prompt, script["tokens"], CHUNK_TOKENS, lambda at, own: samples.append(sample_of(own, columns[at]))
    )
    return np.stack(samples)


def chunks_give(logits: np.ndarray, loop: TransformersLoop, prompt: Arrays, script: Arrays) -> bool:
    """Transformers does not promise a chunked prefill of every model."""
    try:
        return loop.reads_chunks and _are_alike(replay_in_chunks(loop, prompt, script), logits)
    except Exception:
        log.debug("the model takes no chunks", exc_info=True)
        return False


def _are_alike(chunked: np.ndarray, stepped: np.ndarray) -> bool:
    return chunked.shape == stepped.shape and distance(chunked, stepped).within(FP32_BOUND)
