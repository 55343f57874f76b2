"""Kernels, generated as MLIR, so that users need no C compiler."""

from sharkbench.compiler.kernels.attention import Attention
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.layer_norm import LayerNorm
from sharkbench.compiler.kernels.product import Product
from sharkbench.compiler.kernels.window import Depthwise, MaxPool
from sharkbench.compiler.kernels.winograd import WinogradInput, WinogradOutput

# By named op.
KERNELS: dict[str, type[Kernel]] = {
    "linear": Product,
    "conv": Product,
    "depthwise": Depthwise,
    "max_pool": MaxPool,
    "winograd_input": WinogradInput,
    "winograd_output": WinogradOutput,
    "layer_norm": LayerNorm,
    "attention": Attention,
}
