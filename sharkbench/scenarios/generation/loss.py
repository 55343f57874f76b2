"""What quantising costs a model that generates: an engine's distributions against fp32's, under teacher forcing."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sharkbench.core.result import QuantisationLoss
from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.measure.divergence import Divergence
from sharkbench.scenarios.generation.check import force_script
from sharkbench.scenarios.generation.generator import Generator

if TYPE_CHECKING:
    from sharkbench.scenarios.generation.model.workload import GenerationWorkload

# Nothing is calibrated on it.
TEXT = Path(__file__).with_name("held_out.txt")
WINDOWS, WINDOW_TOKENS = 4, 256
# With no text, it is measured on the model's own answer to a generated prompt.
OWN_STEPS = 32
TEXT_NAME, OWN_NAME = "text", "own"


def write_reference(folder: Path, workload: "GenerationWorkload", processor: Path | None) -> None:
    """A file for each window, with its prompt, the tokens that follow, and the logits before each of them."""
    import torch

    from sharkbench.scenarios.generation.transformers_loop import TransformersLoop

    generation = workload.generation

    def save(name: str, prompt: Arrays, tokens: np.ndarray, logits: np.ndarray) -> None:
        shifted = (logits - logits.max(axis=1, keepdims=True)).clip(min=np.finfo(np.float16).min)
        prompts = {name: each[:1].repeat(generation.batch_size, axis=0) for name, each in prompt.items()}
        script = tokens[:, None].repeat(generation.rows, axis=1)
        np.savez(folder / name, allow_pickle=False, tokens=script, logits=shifted.astype(np.float16), **prompts)

    windows = (
        _windows(processor, min(generation.capacity, WINDOW_TOKENS)) if processor and not generation.has_encoder else []
    )
    if windows := [each for each in windows if each.max() < generation.vocabulary]:
        for number, ids in enumerate(windows):
            with torch.no_grad():
                logits = workload.model(input_ids=torch.from_numpy(ids[None, :-1]), use_cache=False)[0][0].numpy()
            save(
                f"{TEXT_NAME}{number}",
                {"input_ids": ids[None, :1], "attention_mask": np.ones((1, 1), np.int64)},
                ids[1:],
                logits,
            )
        return
    (prompt, steps), seen = workload.samples[workload.given], list[np.ndarray]()

    def teacher(logits: np.ndarray) -> tuple[np.ndarray, None]:
        seen.append(logits[0].copy())
        return logits.argmax(axis=1), None

    TransformersLoop(workload).teacher_force(prompt, min(steps, OWN_STEPS), teacher)
    save(OWN_NAME, prompt, np.argmax(seen, axis=1), np.array(seen))


def _windows(processor: Path, length: int) -> list[np.ndarray]:
    """Each starts with whatever the tokenizer puts before a text."""
    from sharkbench.processing.text import Tokenizer

    with suppress(RequestError):  # It has no tokenizer.
        tokenizer = Tokenizer(processor)
        tokens, empty = tokenizer.encode(TEXT.read_text(encoding="utf-8"), chat=False), tokenizer.encode("", chat=False)
        start = tokens[:1] * (tokens[:1] == empty[:1])
        body, size = tokens[len(start) :], length - len(start)
        pieces = [start + body[first : first + size] for first in range(0, len(body), size)]
        return [np.array(each) for each in pieces[:WINDOWS] if each[1:]]
    return []


def quantisation_loss(generator: Generator, folder: Path) -> QuantisationLoss:
    divergence, files = Divergence(), sorted(folder.iterdir())
    for file in files:
        prompt = dict(np.load(file))
        tokens, wanted = prompt.pop("tokens"), prompt.pop("logits")

        def see(step: int, logits: np.ndarray, tokens: np.ndarray = tokens, wanted: np.ndarray = wanted) -> None:
            divergence.add(logits[0], wanted[step], tokens[step, 0])

        force_script(generator, prompt, {"tokens": tokens}, see)
    return divergence.loss(is_text=files[0].stem != OWN_NAME)
