"""From an ONNX graph to a Program, through IREE's own importer. None of our rewrites applies."""
