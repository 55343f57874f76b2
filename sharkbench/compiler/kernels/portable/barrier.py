"""Ends one of the pieces that IREE allocates scratch memory for."""

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.ops import schemas


@kernel_for(schemas.Barrier)
class NoBarrier(LinalgKernel, schemas.Barrier):
    """A GPU's allocator is not known to gain from it."""

    def build(self, f: Function) -> str:
        return "x"


@kernel_for(schemas.Barrier, backend="cpu")
class Barrier(NoBarrier):
    def build(self, f: Function) -> str:
        type_, sizes = f.types["x"], f.dynamic_sizes(self.x)
        return f.value(
            f"flow.tensor.barrier %x : {type_}{{{sizes}}} on #hal.device.promise<@__device_0>", type_, self.x
        )
