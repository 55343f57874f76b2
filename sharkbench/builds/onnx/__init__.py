"""A Case's ONNX graphs, which rivals run and IREE can import: their export, fusions and precisions."""
