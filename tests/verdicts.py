"""Checks an Artifact, without importing PyTorch."""

from sharkbench.core.golden import Golden
from sharkbench.engines.iree import describe_artifact
from sharkbench.scenarios import scenario_of


def verdict_on(artifact):
    golden, prepared = Golden.open(artifact / "golden"), describe_artifact(artifact)
    return scenario_of(golden.signature).session(prepared.load(prepared, 2), golden).check()
