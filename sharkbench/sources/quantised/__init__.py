"""Checkpoints that were saved quantised. Their weights are widened to the fp32 values that they stand for."""
