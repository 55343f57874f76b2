"""What is run: a folder for each scenario. No code outside its folder asks which one it has."""

from pathlib import Path

from sharkbench.core.case import Case
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.signature import Signature
from sharkbench.measure.replay import Replay
from sharkbench.runtime.tools import CPU_DRIVER, call_arguments
from sharkbench.scenarios.base import Scenario
from sharkbench.scenarios.forward.scenario import FORWARD_PASS
from sharkbench.scenarios.generation.scenario import GENERATION
from sharkbench.scenarios.training.scenario import TRAINING

# The first that fits counts.
SCENARIOS = (TRAINING, GENERATION, FORWARD_PASS)


def scenario_of(subject: Case | Signature) -> Scenario:
    return next(
        each for each in SCENARIOS if (each.serves(subject) if isinstance(subject, Case) else each.built(subject))
    )


def replay_in(artifact: Path, miss: Miss | None) -> Replay:
    return replay_of(Golden.open(artifact / GOLDEN_FOLDER), Manifest.open(artifact).signature, miss)


def replay_of(golden: Golden, signature: Signature, miss: Miss | None) -> Replay:
    return scenario_of(signature).replay(golden, signature, miss)


def tool_calls(
    golden: Golden, signature: Signature, driver: str = CPU_DRIVER, midway: bool = False
) -> dict[str, list[str]]:
    """The arguments with which IREE's tools call each timed entry point of an Artifact."""
    inputs = scenario_of(signature).tool_inputs(golden, signature, midway)
    return {name: call_arguments(name, own, driver) for name, own in inputs.items()}


def tool_calls_in(artifact: Path, driver: str = CPU_DRIVER, midway: bool = False) -> dict[str, list[str]]:
    return tool_calls(Golden.open(artifact / GOLDEN_FOLDER), Manifest.open(artifact).signature, driver, midway)
