"""Translates an ONNX graph to a torch module, node by node, so that it is captured like any other model."""
