"""Kernels, generated as MLIR, so that users need no C compiler."""

from sharkbench.compiler.kernels.attention import Attention
from sharkbench.compiler.kernels.cache import CopyCacheRows, UpdateCache
from sharkbench.compiler.kernels.cached_attention import CachedAttention
from sharkbench.compiler.kernels.group_norm import GroupNorm
from sharkbench.compiler.kernels.integer_product import QuantisedProduct
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.layer_norm import LayerNorm, RmsNorm
from sharkbench.compiler.kernels.portable import generation, layers
from sharkbench.compiler.kernels.portable.attention import PortableAttention
from sharkbench.compiler.kernels.product import Product
from sharkbench.compiler.kernels.routed_product import RoutedProduct
from sharkbench.compiler.kernels.window import Depthwise, MaxPool
from sharkbench.compiler.kernels.winograd import WinogradInput, WinogradOutput

# By named op: our own kernel for the CPU, and the plain linalg for everything else.
KERNELS: dict[str, tuple[type[Kernel], type[Kernel]]] = {
    "linear": (Product, layers.PortableProduct),
    "conv": (Product, layers.PortableProduct),
    "quantised_linear": (QuantisedProduct, layers.PortableQuantised),
    "quantised_conv": (QuantisedProduct, layers.PortableQuantised),
    "depthwise": (Depthwise, layers.PortableDepthwise),
    "max_pool": (MaxPool, layers.PortableMaxPool),
    "winograd_input": (WinogradInput, layers.PortableWinogradInput),
    "winograd_output": (WinogradOutput, layers.PortableWinogradOutput),
    "layer_norm": (LayerNorm, layers.PortableLayerNorm),
    "rms_norm": (RmsNorm, layers.PortableRmsNorm),
    "group_norm": (GroupNorm, layers.PortableGroupNorm),
    "attention": (Attention, PortableAttention),
    "update_cache": (UpdateCache, generation.PortableUpdate),
    "copy_cache_rows": (CopyCacheRows, generation.PortableCopy),
    "cached_attention": (CachedAttention, generation.PortableCachedAttention),
    "routed_linear": (RoutedProduct, generation.PortableRouted),
}


def kernels_for(recipe: str, backend: str) -> dict[str, type[Kernel]]:
    if (recipe, backend) == ("tuned", "cpu"):
        return {op: own for op, (own, _) in KERNELS.items()}
    plain = {op: portable for op, (_, portable) in KERNELS.items()}
    return plain | {"cached_attention": generation.UntiledCachedAttention} if backend == "cpu" else plain
