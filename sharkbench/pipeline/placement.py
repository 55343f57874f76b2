"""Resolves `--target` and `--device` to an architecture, and to the device if it is here."""

from sharkbench.builds.build import Context, Placement
from sharkbench.compiler.target import EXAMPLES, Target, ask_target
from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.pipeline.run import Run
from sharkbench.runtime.compatibility import CPU_HAS_NO_CHOICE, cpu_misfit
from sharkbench.runtime.device import absence, choose_device
from sharkbench.toolchains.compiler import installed_toolchain


def place(run: Run, case: Case, compiles: bool) -> Placement:
    def resolve(name: str) -> Target:
        return ask_target(run.ask, run.toolchain or installed_toolchain(), case, case.recipe, name)

    backend, _, wanted = case.target.partition(":")
    if backend == "cpu" and run.settings.device is not None:
        raise RequestError(CPU_HAS_NO_CHOICE)
    resolved = None
    if compiles and (wanted or backend == "metal" or (backend == "cpu" and case.iree_flags)):
        resolved = resolve(case.target)
    if backend == "cpu":
        misfit = resolved and wanted and cpu_misfit(resolved.architecture, resolved.required_features)
        return Placement(case.target, absence=f"A module for {case.target} {misfit}." if misfit else None)
    devices, architecture = run.devices(backend), resolved.architecture if resolved else None
    gpu = choose_device(devices, run.settings.device, architecture)
    if gpu is None and not resolved:
        raise RequestError(
            f"{absence(backend, None, devices)} To build for another machine, use sharkbench compile MODEL -o DIR "
            f"with a --target such as {EXAMPLES[backend]}."
        )
    if gpu is None:
        return Placement(case.target, absence=absence(backend, architecture, devices))
    target = case.target if resolved else f"{backend}:{gpu.architecture}"
    if compiles and not resolved:
        resolve(target)
    twins = () if gpu.is_software or backend == "rocm" else run.devices("cuda")
    return Placement(target, gpu, next((each for each in twins if each.uuid == gpu.uuid), None))


def context_of(run: Run, placement: Placement) -> Context:
    devices_of = run.devices if placement.gpu or run.settings.device is None else lambda target: []
    ignores_tuning = run.settings.ignore_tune
    return Context(run.step, run.ask, devices_of, placement, run.threads, run.cores, run.toolchain, ignores_tuning)
