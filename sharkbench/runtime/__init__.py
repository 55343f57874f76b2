"""Loads and calls an Artifact. Needs only numpy and IREE's runtime."""
