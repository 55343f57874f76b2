"""A loaded Artifact of this scenario."""

from sharkbench.processing.module import Module


class GeneratingModule(Module):
    pass
