"""Checks an Artifact, without importing PyTorch."""

from sharkbench.core.golden import Golden
from sharkbench.engines.iree import IreeEngine, describe_artifact
from sharkbench.scenarios.forward.session import check
from sharkbench.scenarios.generation.check import check_generation


def verdict_on(artifact):
    golden = Golden.open(artifact / "golden")
    if golden.signature.generation:
        return check_generation(IreeEngine().load_generator(describe_artifact(artifact), 2), golden)[0]
    return check(IreeEngine().load(describe_artifact(artifact), 2), golden)
