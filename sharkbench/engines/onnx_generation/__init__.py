"""Generation for the engines that read ONNX: graphs with a cache, and the loops that feed them."""
