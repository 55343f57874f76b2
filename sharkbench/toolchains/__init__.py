"""IREE compilers, each with its own runtime."""
