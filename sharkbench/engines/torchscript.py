"""TorchScript: the model traced or scripted, and frozen."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sharkbench.core.result import Result
from sharkbench.core.signature import Call
from sharkbench.engines.base import Build, Prepared
from sharkbench.engines.pytorch import caller, described, in_each_layout
from sharkbench.errors.stages import stage

if TYPE_CHECKING:
    from sharkbench.workloads.workload import Entry

# PyTorch's names for them. It no longer has nvFuser.
FUSERS = {"nnc": "fuser1", "legacy": "fuser0", "none": "none"}
# The executor profiles a graph's first calls, and only then fuses it.
PROFILING_CALLS = 3
OPTIMISED = "frozen, optimised"


class TorchScriptEngine:
    packages: tuple[str, ...] = ("torch",)
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        """PyTorch's passes for inference help some models and slow others. They choose their own layout."""
        yield [*in_each_layout(build, "frozen"), OPTIMISED]

    def prepare(self, build: Build, variant: str) -> Prepared:
        prepared = described(build, "torchscript")
        return replace(prepared, details={"graph": variant, "fuser": prepared.options.get("fuser", "nnc")})

    def load(self, prepared: Prepared, threads: int) -> Call:
        import torch

        def freeze(entry: "Entry", example: tuple[torch.Tensor, ...]) -> Callable[..., Any]:
            script = torch.jit.freeze(scripted(entry, example))
            if prepared.details["graph"] == OPTIMISED:
                script = torch.jit.optimize_for_inference(script)
            with torch.no_grad():
                for _ in range(PROFILING_CALLS):
                    script(*(each.clone() for each in example))
            return named(script, entry)

        if "fuser" in prepared.options:  # For as long as this process lives.
            self._fuser = torch.jit.fuser(FUSERS[prepared.options["fuser"]])
            self._fuser.__enter__()
            if not torch._C._llvm_enabled():  # Naming NNC forces it onto the CPU too, where it needs LLVM.
                torch._C._jit_override_can_fuse_on_cpu(False)
        # A trace holds autocast's casts already.
        torch._C._jit_set_autocast_mode(False)
        return caller(prepared, threads, freeze)


def scripted(entry: "Entry", example: tuple[Any, ...]) -> Any:
    from sharkbench.workloads.torchscript import to_torchscript

    others = (
        tuple(tensor.to(like) for tensor, like in zip(entry.boundary.tensors(inputs), example, strict=True))
        for inputs in entry.other_inputs()
    )
    with stage("capture"):
        return to_torchscript(entry.boundary, example, others).eval()


def named(function: Callable[..., Any], entry: "Entry") -> Callable[..., Any]:
    """A graph gives its outputs in order, without their names."""
    names = [spec.name for spec in entry.entry_point.outputs]
    return lambda *inputs: dict(zip(names, function(*inputs), strict=True))
