"""Judges generation. An engine is fed the reference's tokens, so that one near-tie cannot send it elsewhere."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from sharkbench.core.golden import Golden, GoldenSet
from sharkbench.core.signature import Arrays
from sharkbench.measure.check import Finding, Verdict, judge, verdict_of

# From each row's logits to its next token, and for beams the row that it goes on from.
Steer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class Generator(Protocol):
    """What an engine loads for a generation task. Both methods take exactly `steps` steps."""

    def generate(self, prompt: Arrays, steps: int, tick: Callable[[], object]) -> np.ndarray:
        """Searches as the Case asks, and calls `tick` as soon as each step's logits are on the host."""

    def follow(self, prompt: Arrays, steps: int, steer: Steer) -> None:
        """Does what `steer` says. Every beam is a row."""


def sample_of(logits: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each row's extremes are kept too, so that a NaN or a wild value shows wherever it is."""
    extremes = logits.min(axis=1, keepdims=True), logits.max(axis=1, keepdims=True)
    return np.concatenate([np.take_along_axis(logits, columns, axis=1), *extremes], axis=1)


def follow_script(generator: Generator, prompt: Arrays, script: Arrays, see: Callable[[int, np.ndarray], None]) -> int:
    """Shows `see` each step's logits, and returns how many there were."""
    steps = 0

    def steer(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        nonlocal steps
        see(steps, logits)
        steps += 1
        return script["tokens"][steps - 1], script["sources"][steps - 1] if "sources" in script else None

    generator.follow(prompt, len(script["tokens"]), steer)
    return steps


def check_generation(generator: Generator, golden: Golden) -> tuple[Verdict, float]:
    """Also gives the seconds that one free run took."""
    findings = [finding for number in range(len(golden.sets)) for finding in _findings(generator, golden, number)]
    timed = golden.sets[0]
    answer, started = golden.array(timed.script["answer"]), time.perf_counter()
    tokens = generator.generate(golden.inputs(timed), answer.shape[1], lambda: None)
    seconds = time.perf_counter() - started
    if tokens.shape != answer.shape:
        fault = f"It generated {list(tokens.shape)} tokens, and the reference {list(answer.shape)}."
        return verdict_of([*findings, Finding(None, fault)], golden), seconds
    verdict, differing = verdict_of(findings, golden), np.flatnonzero((tokens != answer).any(axis=0))
    check = replace(verdict.check, first_difference=int(differing[0]) if len(differing) else None)
    return replace(verdict, check=check), seconds


def _findings(generator: Generator, golden: Golden, number: int) -> list[Finding]:
    golden_set: GoldenSet = golden.sets[number]
    script = {name: golden.array(file) for name, file in golden_set.script.items()}
    expected, generation = golden_set.outputs["logits"], golden.signature.generation
    reference, exact = golden.array(expected.file), golden.array(expected.exact) if expected.exact else None
    where, findings = f"input set {number + 1} of {len(golden.sets)}", []
    assert generation

    def see(step: int, logits: np.ndarray) -> None:
        columns = script["columns"][step]

        def name_of(place: tuple[int, ...]) -> str:
            row, column = place
            return f"row {row}, {[*(f'token {each}' for each in columns[row]), 'its least', 'its greatest'][column]}"

        if logits.shape != (wanted := (generation.rows, generation.vocabulary)):
            found = Finding(None, f"has shape {list(logits.shape)}, and the reference has {list(wanted)}")
        else:
            second = None if exact is None else exact[step]
            found = judge(sample_of(logits, columns), reference[step], expected, second, name_of)
            # The reference's likeliest token is the first that was kept.
            found = replace(found, agreements=tuple((logits.argmax(axis=1) == columns[:, 0]).tolist()))
        findings.append(found.placed(golden, number, "logits", step))

    if (steps := follow_script(generator, golden.inputs(golden_set), script, see)) != len(reference):
        findings.append(Finding(None, f"It took {steps} steps, and the reference {len(reference)} ({where})."))
    return findings
