"""Kernels, generated as MLIR, so that users need no C compiler."""
