"""A generation as plain calls of its entry points, for IREE's own tools and for triage."""

import numpy as np

from sharkbench.core.generation import DECODE, PREFILL, REORDER
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.signature import Arrays, Signature, TensorSpec
from sharkbench.measure.replay import Calls, Replay, replay_of_set
from sharkbench.scenarios.generation.check import at_step
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder


def replay_steps(golden: Golden, signature: Signature, miss: Miss | None) -> Replay:
    """Without a miss, it takes one step after the first prompt. A step of -1 is the last."""
    whole, golden_set, calls = replay_of_set(golden, miss), golden.sets[miss.set if miss else 0], Calls()

    def record(entry_point: str, given: Arrays) -> Arrays:
        """Each row's logit is its number, which shows where the decoder moves it."""
        calls.append((entry_point, signature.entry_points[entry_point].bind(given)))
        return {"logits": np.arange(len(next(iter(given.values()))))[:, None]}

    script, steps = {key: golden.array(file) for key, file in golden_set.script.items()}, len(whole.reference)
    step, decoder = miss.step % steps if miss else min(1, steps - 1), CompiledDecoder(signature, record)
    rows = decoder.prefill(golden.inputs(golden_set)).repeat(decoder.generation.num_beams, axis=0)
    for earlier in range(step):
        if "sources" in script:
            decoder.reorder(script["sources"][earlier])
        rows = decoder.decode(script["tokens"][earlier])
    while calls[-1][0] == REORDER:  # With beams, it follows the prompt.
        calls.pop()
    expected, exact = at_step(golden, golden_set, step), None if whole.exact is None else whole.exact[step]
    return Replay(calls, whole.output, expected, whole.reference[step], exact, rows.ravel(), script["columns"][step])


def step_inputs(signature: Signature, midway: bool) -> dict[str, list[str]]:
    """Made-up tokens, at the start of the cache or in its middle."""
    generation = signature.generation
    assert generation

    def described(spec: TensorSpec) -> str:
        values = [spec.value_range[1] if spec.name == "encoder_lengths" and spec.value_range else 1]
        if spec.name == "positions":
            rows, tokens = spec.shape
            start = (generation.capacity - tokens) // 2 if midway else 0
            values = list(range(start, start + tokens)) * rows
        element = spec.dtype[0] + spec.dtype[-2:]
        return f"{'x'.join(map(str, spec.shape))}x{element}={','.join(map(str, values))}"

    return {name: list(map(described, signature.entry_points[name].inputs)) for name in (DECODE, PREFILL)}
