"""Kernels in plain linalg, for GPUs and for the `stock` recipe. How they run is left to the compiler."""
