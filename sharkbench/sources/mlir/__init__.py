"""MLIR files and reproducers, which give their Program themselves. Nothing here needs PyTorch."""
