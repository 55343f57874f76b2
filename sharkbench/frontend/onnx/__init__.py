"""From an ONNX graph to a Program through IREE's own importer, for `stock` and `bare`."""
