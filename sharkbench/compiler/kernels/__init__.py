"""Kernels, generated as MLIR, so that users need no C compiler. A new one is a new file in cpu/ or portable/."""
