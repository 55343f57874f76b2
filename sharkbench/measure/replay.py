"""The calls that lead up to one judged output of a Golden, so that they can be made again without the check."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sharkbench.core.generation import REORDER
from sharkbench.core.golden import Expected, Golden, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.signature import Arrays, Signature
from sharkbench.measure.check import Finding, judge
from sharkbench.measure.generation_check import sample_of
from sharkbench.runtime.generation.decoder import CompiledDecoder

Calls = list[tuple[str, Arrays]]


@dataclass(frozen=True)
class Replay:
    """`output` is of the last call. Of logits, the Golden has only the `columns` of the `rows`, and their extremes."""

    calls: Calls
    output: str
    expected: Expected
    reference: np.ndarray
    exact: np.ndarray | None = None
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None
    channels: np.ndarray | None = None

    def judge(self, actual: np.ndarray) -> Finding:
        if self.columns is not None:
            actual = sample_of(actual[self.rows], self.columns)
        return judge(actual, self.reference, self.expected, self.exact, self.channels)


def replay_in(artifact: Path, miss: Miss | None) -> Replay:
    return replay_of(Golden.open(artifact / GOLDEN_FOLDER), Manifest.open(artifact).signature, miss)


def replay_of(golden: Golden, signature: Signature, miss: Miss | None) -> Replay:
    """Without a miss, it leads to the first output of the first set, and takes one step after a prompt."""
    golden_set = golden.sets[miss.set if miss else 0]
    name = miss.output if miss else next(iter(golden_set.outputs))
    expected, inputs = golden_set.outputs[name], golden.inputs(golden_set)
    reference, (exact, channels) = golden.array(expected.file), golden.extras(expected)
    if not (generation := signature.generation):
        return Replay([(golden_set.entry_point, inputs)], name, expected, reference, exact, channels=channels)

    calls: Calls = []

    def record(entry_point: str, given: Arrays) -> Arrays:
        """Each row's logit is its number, which shows where the decoder moves it."""
        calls.append((entry_point, signature.entry_points[entry_point].bind(given)))
        return {"logits": np.arange(len(next(iter(given.values()))))[:, None]}

    script = {key: golden.array(file) for key, file in golden_set.script.items()}
    step, decoder = miss.step if miss else min(1, len(reference) - 1), CompiledDecoder(signature, record)
    rows = decoder.prefill(inputs).repeat(generation.num_beams, axis=0)
    for earlier in range(step):
        if "sources" in script:
            decoder.reorder(script["sources"][earlier])
        rows = decoder.decode(script["tokens"][earlier])
    while calls[-1][0] == REORDER:  # With beams, it follows the prompt.
        calls.pop()
    expected, second = golden.at_step(golden_set, step), None if exact is None else exact[step]
    return Replay(calls, name, expected, reference[step], second, rows.ravel(), script["columns"][step])
