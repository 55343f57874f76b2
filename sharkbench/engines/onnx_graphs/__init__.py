"""The ONNX graphs that baselines run: their export, fusions and precisions."""
