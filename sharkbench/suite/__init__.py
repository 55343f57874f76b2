"""Nightly runs: their plan, their verdicts, their history, and who does the work."""
