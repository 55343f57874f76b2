"""Saved graphs: .pt2, TorchScript and .onnx files."""
