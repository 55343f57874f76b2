"""Hand-scheduled kernels for the CPU, which only the `tuned` recipe uses. layer_norm.py is one to learn from."""
