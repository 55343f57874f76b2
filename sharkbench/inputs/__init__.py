"""A model's inputs as arrays: generated, or read from the user's file."""

SEED = 0
