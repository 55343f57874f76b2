"""Nightly runs of a suite: their plan, their execution, their verdicts and their history."""
