"""Judges generation under teacher forcing, so that one near tie cannot send an engine elsewhere."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sharkbench.core.golden import Bound, Expected, Golden, GoldenSet
from sharkbench.core.signature import Arrays
from sharkbench.measure.check import Comparison, Verdict, judge, verdict_of
from sharkbench.measure.conclusive import MARGIN, Variation, allowed_error
from sharkbench.measure.distance import Distance, ordinary, scale_of
from sharkbench.measure.replay import sample_of
from sharkbench.scenarios.generation.generator import Generator

# So many of each row's likeliest tokens come first in its sample.
LIKELIEST = 16
# A tie is near within so many times an engine's RMS error, which counts as at least this share of the logits' size.
NEAR_TIE, LEAST_ERROR = 10, 1e-6
# In place of an entry point, for a set that spans many calls.
GENERATE = "generate"
# In a lower precision, a script has rows of an RMS error and the share of all steps that may exceed it.
LIMITS = "limits"


def at_step(golden: Golden, golden_set: GoldenSet, step: int) -> Expected:
    """Of the logits. In a lower precision each step has its own bound."""
    expected, file = golden_set.outputs["logits"], golden_set.script.get("bounds")
    return replace(expected, bound=Bound(*golden.array(file)[step].tolist())) if file else expected


def logit_variation(golden: Golden) -> Variation:
    """Each step kept other tokens' logits, so those of each token are gathered from all steps."""
    tokens, values, allowed = [], [], []
    for each in golden.sets:
        columns, logits = golden.array(each.script["columns"]), golden.array(each.outputs["logits"].file)
        kept = logits[..., : columns.shape[-1]]
        tokens.append(columns[ordinary(kept)])
        values.append(kept[ordinary(kept)].astype(np.float64))
        allowed += [allowed_error(at_step(golden, each, step), own) for step, own in enumerate(logits)]
    token, value = np.concatenate(tokens), np.concatenate(values)
    counts = np.bincount(token)
    deviations = value - np.bincount(token, value)[token] / counts[token]
    spread = float(np.sqrt(np.square(deviations).sum() / max(len(value) - np.count_nonzero(counts), 1)))
    reach = min([np.median(allowed), *(error for error, _ in _limits(golden))])
    return Variation(spread, False, bool(np.sqrt(2) * spread > MARGIN * 2 * reach))


def _limits(golden: Golden) -> list[list[float]]:
    file = golden.sets[0].script.get(LIMITS)
    return golden.array(file).tolist() if file else []


def force_script(generator: Generator, prompt: Arrays, script: Arrays, see: Callable[[int, np.ndarray], None]) -> int:
    """Shows `see` each step's logits, and returns how many there were."""
    steps = 0

    def teacher(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        nonlocal steps
        see(steps, logits)
        steps += 1
        return script["tokens"][steps - 1], script["sources"][steps - 1] if "sources" in script else None

    generator.teacher_force(prompt, len(script["tokens"]), teacher)
    return steps


def check_generation(generator: Generator, golden: Golden) -> tuple[Verdict, float]:
    """Also gives about the seconds that a whole free run takes."""
    comparisons = [
        comparison for number in range(len(golden.sets)) for comparison in _comparisons(generator, golden, number)
    ]
    comparisons += [Comparison(Distance(0, 0, ()), _often_off(comparisons, *limit)) for limit in _limits(golden)]
    timed, varied = golden.sets[0], {(GENERATE, "logits"): logit_variation(golden)}
    answer, started = golden.array(timed.script["answer"]), time.perf_counter()
    tokens = generator.generate(golden.inputs(timed), answer.shape[1], lambda: None)
    seconds = (time.perf_counter() - started) * len(golden.array(timed.script["tokens"])) / answer.shape[1]
    if tokens.shape != answer.shape:
        fault = f"It generated {list(tokens.shape)} tokens, and the reference {list(answer.shape)}."
        return verdict_of([*comparisons, Comparison(None, fault)], golden, varied), seconds
    comparisons.append(
        Comparison(Distance(0, 0, ()), _unexplained(tokens, answer, golden, comparisons[: answer.shape[1]]))
    )
    verdict, differing = verdict_of(comparisons, golden, varied), np.flatnonzero((tokens != answer).any(axis=0))
    check = replace(verdict.check, first_difference=int(differing[0]) if len(differing) else None)
    return replace(verdict, check=check), seconds


def _often_off(steps: list[Comparison], limit: float, share: float) -> str | None:
    errors = np.array([each.distance.whole * each.size for each in steps if each.distance])
    most = int(round(share * len(errors), 6))  # A whole count must survive its division into a share.
    if (count := np.count_nonzero(errors > limit)) <= most:
        return None
    return (
        f"At {count} of {len(errors)} steps, the logits' RMS error is over {limit:.1e}, which rounding explains for "
        f"at most {most}. Its median is {np.median(errors):.1e}."
    )


def _unexplained(tokens: np.ndarray, answer: np.ndarray, golden: Golden, steps: list[Comparison]) -> str | None:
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


def _comparisons(generator: Generator, golden: Golden, number: int) -> list[Comparison]:
    golden_set: GoldenSet = golden.sets[number]
    script = {name: golden.array(file) for name, file in golden_set.script.items()}
    expected, generation = golden_set.outputs["logits"], golden.signature.generation
    reference, (exact, _) = golden.array(expected.file), golden.extras(expected)
    where, comparisons = f"input set {number + 1} of {len(golden.sets)}", []
    assert generation

    def see(step: int, logits: np.ndarray) -> None:
        columns = script["columns"][step]

        def name_of(place: tuple[int, ...]) -> str:
            row, column = place
            return f"row {row}, {[*(f'token {each}' for each in columns[row]), 'its least', 'its greatest'][column]}"

        if logits.shape != (wanted := (generation.rows, generation.vocabulary)):
            found = Comparison(None, f"has shape {list(logits.shape)}, and the reference has {list(wanted)}")
        else:
            own, second = at_step(golden, golden_set, step), None if exact is None else exact[step]
            found = judge(sample_of(logits, columns), reference[step], own, second, name_of=name_of)
            # The reference's likeliest token is the first that was kept.
            found = replace(found, agreements=tuple((logits.argmax(axis=1) == columns[:, 0]).tolist()))
        comparisons.append(found.placed(golden, number, "logits", step))

    if (steps := force_script(generator, golden.inputs(golden_set), script, see)) != len(reference):
        comparisons.append(Comparison(None, f"It took {steps} steps, and the reference {len(reference)} ({where})."))
    return comparisons
