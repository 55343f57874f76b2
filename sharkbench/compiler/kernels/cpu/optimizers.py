"""SGD and AdamW, in place: one pass over a parameter, its gradient and its moments."""

import math
from contextlib import nullcontext

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.optimizers import updated, updated_names
from sharkbench.ops import training


class Update(CpuKernel):
    @property
    def overwritten(self) -> tuple[str, ...]:
        return updated_names(self)  # type: ignore[arg-type]

    def write(self, emit: Emitter) -> None:
        assert isinstance(self, (training.Sgd, training.AdamW))
        factors = [emit["factors"].broadcast(at) for at in range(self.factors[0])]
        with emit.when(emit["refused"].index(0).equals(0)) if "refused" in self.operands else nullcontext():
            for at, count in emit.flat_spans(math.prod(self.result)):
                old = [emit[name].load(at, count) for name in self.overwritten]
                new = updated(self, old, emit["gradient"].load(at, count), factors)
                for name, value in zip(self.overwritten, new, strict=True):
                    emit[name].store(at, value, count)


@kernel_for(training.Sgd, backend="cpu")
class Sgd(Update, training.Sgd):
    pass


@kernel_for(training.AdamW, backend="cpu")
class AdamW(Update, training.AdamW):
    pass
