"""Builds for the tank, and takes builds out of it."""
