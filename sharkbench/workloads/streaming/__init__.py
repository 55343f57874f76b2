"""Runs a model whose fp32 weights would not fit in memory, by reading its large matrices a piece at a time."""
