"""The forward pass: arrays in, arrays out."""
