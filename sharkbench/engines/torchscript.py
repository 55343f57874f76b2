"""TorchScript: the model traced or scripted, and frozen."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from sharkbench.builds.build import Build
from sharkbench.core.limits import EngineOption
from sharkbench.core.signature import Call
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant
from sharkbench.engines.pytorch import NO_LAYERS, NO_ONNX, OWN_TYPES, Setup, caller, described, layouts
from sharkbench.errors.stages import stage
from sharkbench.scenarios import FORWARD_PASS

if TYPE_CHECKING:
    from sharkbench.workloads.workload import Entry

# PyTorch's names for them. It no longer has nvFuser.
FUSERS = {"nnc": "fuser1", "legacy": "fuser0", "none": "none"}
# The executor profiles a graph's first calls, and only then fuses it.
PROFILING_CALLS = 3
OPTIONS = {"fuser": EngineOption(tuple(FUSERS), "what joins elementwise ops; it matters on CUDA")}
# Entered for as long as this process lives.
_contexts = ExitStack()


def variants(build: Build) -> Tiers:
    """PyTorch's passes for inference help some models and slow others. They choose their own layout."""
    fuser = build.case.options_of("torchscript").get("fuser")

    def of(name: str, setup: Setup, optimises: bool = False) -> Variant:
        load = partial(_load, setup, optimises, fuser)
        return Variant(name, partial(described, build, load, {"graph": name, "fuser": fuser or "nnc"}))

    return [[*(of(*each) for each in layouts(build, "frozen")), of("frozen, optimised", Setup(build.model), True)]]


def _load(setup: Setup, optimises: bool, fuser: str | None, prepared: Prepared, threads: int) -> Call:
    import torch

    def freeze(entry: "Entry", example: tuple[torch.Tensor, ...]) -> Callable[..., Any]:
        script = torch.jit.freeze(scripted(entry, example))
        if optimises:
            script = torch.jit.optimize_for_inference(script)
        with torch.no_grad():
            for _ in range(PROFILING_CALLS):
                script(*(each.clone() for each in example))
        return named(script, entry)

    if fuser:
        _contexts.enter_context(torch.jit.fuser(FUSERS[fuser]))
        if not torch._C._llvm_enabled():  # Naming NNC forces it onto the CPU too, where it needs LLVM.
            torch._C._jit_override_can_fuse_on_cpu(False)
    # A trace holds autocast's casts already.
    torch._C._jit_set_autocast_mode(False)
    return caller(setup, prepared, threads, freeze)


def scripted(entry: "Entry", example: tuple[Any, ...]) -> Any:
    from sharkbench.workloads.torchscript import to_torchscript

    others = (
        tuple(
            map(
                lambda tensor, like: tensor.to(like), entry.boundary.with_start(entry.boundary.tensors(inputs)), example
            )
        )
        for inputs in entry.other_inputs()
    )
    with stage("capture"):
        return to_torchscript(entry.boundary, example, others).eval()


def named(function: Callable[..., Any], entry: "Entry") -> Callable[..., Any]:
    """A graph gives its outputs in order, without their names."""
    names, state = [spec.name for spec in entry.entry_point.outputs], entry.boundary.state

    def with_state(*inputs: Any) -> dict[str, Any]:
        before = state.read()
        results = function(*inputs, *before.values())
        state.write(dict(zip(before, results[len(names) :], strict=True)))
        return dict(zip(names, results, strict=False))

    return with_state if state else lambda *inputs: dict(zip(names, function(*inputs), strict=True))


ENGINE = Engine(("torch",), {FORWARD_PASS.name: variants}, OPTIONS, (NO_ONNX, NO_LAYERS, OWN_TYPES))
