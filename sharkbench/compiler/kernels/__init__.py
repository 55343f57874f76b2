"""Kernels, generated as MLIR, so that users need no C compiler."""

from collections.abc import Callable

from sharkbench.compiler.kernels.attention import Attention
from sharkbench.compiler.kernels.cache import CopyCacheRows, UpdateCache
from sharkbench.compiler.kernels.cached_attention import CachedAttention
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.layer_norm import LayerNorm, rms_norm
from sharkbench.compiler.kernels.portable import PortableAttention, PortableCopy, PortableRouted, PortableUpdate
from sharkbench.compiler.kernels.product import Product
from sharkbench.compiler.kernels.routed_product import RoutedProduct
from sharkbench.compiler.kernels.window import Depthwise, MaxPool
from sharkbench.compiler.kernels.winograd import WinogradInput, WinogradOutput

# By named op.
KERNELS: dict[str, Callable[..., Kernel]] = {
    "linear": Product,
    "conv": Product,
    "depthwise": Depthwise,
    "max_pool": MaxPool,
    "winograd_input": WinogradInput,
    "winograd_output": WinogradOutput,
    "layer_norm": LayerNorm,
    "rms_norm": rms_norm,
    "attention": Attention,
    "update_cache": UpdateCache,
    "copy_cache_rows": CopyCacheRows,
    "cached_attention": CachedAttention,
    "routed_linear": RoutedProduct,
}
# Generation needs these in any recipe.
STOCK_KERNELS: dict[str, Callable[..., Kernel]] = {
    "update_cache": PortableUpdate,
    "copy_cache_rows": PortableCopy,
    "cached_attention": PortableAttention,
    "routed_linear": PortableRouted,
}
