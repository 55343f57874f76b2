"""An ONNX graph as a source. Its reference is ONNX Runtime, its rivals get the file, and we get its translation."""

KIND = "onnx"
PACKAGES = ("torch", "numpy", "onnx", "onnxruntime")
