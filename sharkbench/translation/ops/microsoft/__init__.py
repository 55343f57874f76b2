"""The ops that ONNX Runtime's optimiser and quantiser write, as plain arithmetic, which the rewrites fuse again."""
