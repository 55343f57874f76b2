"""The forward pass: arrays in, arrays out, and no state between calls."""
