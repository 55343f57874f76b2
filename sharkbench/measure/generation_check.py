"""Judges generation. An engine is fed the reference's tokens, so that one near-tie cannot send it elsewhere."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from sharkbench.core.golden import Golden, GoldenSet
from sharkbench.core.signature import Arrays
from sharkbench.measure.check import Finding, Verdict, judge, verdict_of
from sharkbench.measure.distance import Distance, scale_of

# So many of each row's likeliest tokens come first in its sample.
LIKELIEST = 16
# A tie is near within so many times an engine's RMS error, which counts as at least this share of the logits' size.
NEAR_TIE, LEAST_ERROR = 10, 1e-6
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
    findings.append(Finding(Distance(0, 0, ()), _unexplained(tokens, answer, golden, findings[: answer.shape[1]])))
    verdict, differing = verdict_of(findings, golden), np.flatnonzero((tokens != answer).any(axis=0))
    check = replace(verdict.check, first_difference=int(differing[0]) if len(differing) else None)
    return replace(verdict, check=check), seconds


def _unexplained(tokens: np.ndarray, answer: np.ndarray, golden: Golden, steps: list[Finding]) -> str | None:
    """A free run may leave the reference's only at a tie so near that this engine's own errors could turn it."""
    timed, generation = golden.sets[0], golden.signature.generation
    logits, columns = golden.array(timed.outputs["logits"].file), golden.array(timed.script["columns"])
    errors = [each.distance.whole * each.size for each in steps if each.distance]
    reach = NEAR_TIE * max([*errors, LEAST_ERROR * scale_of(logits)[1]])
    assert generation
    for row in np.flatnonzero((tokens != answer).any(axis=1)):
        step = int((tokens[row] != answer[row]).argmax())
        if generation.num_beams > 1:  # The errors of all steps add up in a beam's score.
            gap = golden.array(timed.script["gaps"])[row] / np.sqrt(len(logits)) if "gaps" in timed.script else 0
        else:
            kept = logits[step, row, : columns.shape[-1]]
            own = kept[columns[step, row] == tokens[row, step]]
            gap = kept[0] - (own[0] if len(own) else kept[:LIKELIEST].min())
        if gap > reach:
            return (
                f"Running freely, it gives token {tokens[row, step]} at step {step} of row {row}, where the reference "
                f"gives {answer[row, step]}, and that is no near tie."
            )
    return None


def _findings(generator: Generator, golden: Golden, number: int) -> list[Finding]:
    golden_set: GoldenSet = golden.sets[number]
    script = {name: golden.array(file) for name, file in golden_set.script.items()}
    expected, generation = golden_set.outputs["logits"], golden.signature.generation
    reference, (exact, _) = golden.array(expected.file), golden.extras(expected)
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
            own, second = golden.at_step(golden_set, step), None if exact is None else exact[step]
            found = judge(sample_of(logits, columns), reference[step], own, second, name_of=name_of)
            # The reference's likeliest token is the first that was kept.
            found = replace(found, agreements=tuple((logits.argmax(axis=1) == columns[:, 0]).tolist()))
        findings.append(found.placed(golden, number, "logits", step))

    if (steps := follow_script(generator, golden.inputs(golden_set), script, see)) != len(reference):
        findings.append(Finding(None, f"It took {steps} steps, and the reference {len(reference)} ({where})."))
    return findings
