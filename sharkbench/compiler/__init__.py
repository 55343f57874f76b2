"""From a Program to an Artifact, without PyTorch."""
