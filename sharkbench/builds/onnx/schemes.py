"""ONNX Runtime's finer kinds of int8, for where its usual one is wrong. Each ends the name of a variant."""

from sharkbench.machine import cpu

# Weights of 8 bits without a sign, whose matmuls are slower and cannot saturate.
UNSIGNED = "unsigned"
# Weights and activations with a scale for each block.
IN_BLOCKS = "in blocks"


def signed_sums_saturate() -> bool:
    """Without VNNI, sums of two products saturate unless signed weights have 7 bits."""
    features = set(cpu.host_features())
    return "avx2" in features and not {"avx512vnni", "avxvnni"} & features


def finer_schemes() -> list[str]:
    return [UNSIGNED, IN_BLOCKS] if signed_sums_saturate() else [IN_BLOCKS]
