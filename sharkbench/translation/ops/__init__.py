"""ONNX's ops in PyTorch, by kind. translation/table.py says how one is written."""
