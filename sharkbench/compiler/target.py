"""The flags of each target and recipe, and the architecture that they resolve to."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sharkbench.compiler.kernels.emitter import STACK_BYTES
from sharkbench.core.case import Case
from sharkbench.errors import RequestError, StageError, is_crash
from sharkbench.errors.stages import stage
from sharkbench.machine import cpu
from sharkbench.machine.gpu import nearest_cuda
from sharkbench.toolchains.compiler import Toolchain, no_module

# A small constant inside a dispatch fails to compile to SPIR-V.
NO_INLINED_TABLES = "--iree-flow-inline-constants-max-byte-length=0"
TARGET_FLAGS = {
    "cpu": ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"),
    "vulkan": ("--iree-hal-target-device=vulkan", "--iree-vulkan-target={}"),
    "cuda": ("--iree-hal-target-device=cuda", "--iree-cuda-target={}"),
    "rocm": ("--iree-hal-target-device=hip", "--iree-rocm-target={}"),
    # Only Apple's own tools make a metallib, so the module holds source that the device compiles.
    "metal": ("--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"),
}
CPU_OPTION, FEATURES_OPTION = "--iree-llvmcpu-target-cpu", "--iree-llvmcpu-target-cpu-features"
NAMES_THE_TARGET = re.compile(r"--iree-(hal-(local-)?target-|llvmcpu-target-(cpu|triple)|(vulkan|cuda|rocm)-target)")
SPIRV_BACKENDS = ("vulkan", "metal")
EXAMPLES = {
    "cpu": "cpu:x86-64-v3, cpu:znver4, cpu:aarch64 or cpu:neoverse-v2",
    "vulkan": "vulkan:ampere, vulkan:rdna3, vulkan:valhall4 or vulkan:llvmpipe",
    "cuda": "cuda:sm_80 or cuda:ada",
    "rocm": "rocm:gfx942 or rocm:gfx1100",
    "metal": "metal, which takes no architecture",
}
# By IREE's name for the device.
BACKENDS = {"local": "cpu", "hip": "rocm"}
ARM_CPUS = r"aarch64|arm64|neoverse|cortex|apple|ampere|grace|a64fx|oryon"
NVIDIA_NAMES = {"hopper": "sm_90", "h100": "sm_90", "h200": "sm_90", "blackwell": "sm_100"}
# The usual data tiling does not compile with dynamic shapes, nor where both passes of a training step pack one tensor.
DATA_TILING = {False: "--iree-opt-data-tiling", True: "--iree-opt-experimental-early-data-tiling"}


@dataclass(frozen=True)
class Target:
    """What the request and the user's flags came to, in the compiler's own words. `name` is as in --target."""

    architecture: str
    cpu: str
    features: tuple[str, ...]
    backend: str = "cpu"
    name: str = "cpu"

    @property
    def required_features(self) -> list[str]:
        return sorted(set(self.features) & cpu.LINUX_NAMES.keys())


def compile_flags(
    recipe: str,
    user_flags: tuple[str, ...],
    tune_flags: tuple[str, ...] = (),
    target: str = "cpu",
    tiles_early: bool = False,
    needed_flags: tuple[str, ...] = (),
) -> list[str]:
    """Of flags with one name, the last stands: the recipe's, `tune`'s, what the program needs, the user's."""
    backend, _, architecture = target.partition(":")
    flags = [flag.format(_known_to_iree(architecture)) for flag in TARGET_FLAGS[backend]]
    if backend == "cpu":
        flags += [*_cpu_flags(architecture or "host"), *[DATA_TILING[tiles_early]] * (recipe != "bare")]
        flags += [f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}"] * (recipe == "tuned")
    flags += [NO_INLINED_TABLES] * (backend in SPIRV_BACKENDS and recipe != "bare")
    for later in (tune_flags, needed_flags, user_flags):
        names = {flag.partition("=")[0] for flag in later}
        flags = [flag for flag in flags if flag.partition("=")[0] not in names] + list(later)
    return flags


def split_target(name: str, flags: list[str]) -> tuple[str, list[str], list[str]]:
    """Of whole flags for the target `name`: that with its architecture, what else they say of it, and all others."""
    backend, values = name.partition(":")[0], dict(flag.partition("=")[::2] for flag in flags)
    option = CPU_OPTION if backend == "cpu" else TARGET_FLAGS[backend][-1].removesuffix("={}")
    if (architecture := values.get(option, "host")) not in ("host", "generic"):
        name = f"{backend}:{architecture}"
    implied = compile_flags("bare", (), target=name)
    own = [flag for flag in flags if NAMES_THE_TARGET.match(flag)]
    return name, [flag for flag in own if flag not in implied], [flag for flag in flags if flag not in own]


def without_host(ask: Callable[..., Any], toolchain: Toolchain, flags: list[str], host: Target) -> list[str]:
    """Flags that make the same code on any machine. A virtual machine may lack some of its CPU's usual features."""
    if not {f"{CPU_OPTION}=host", f"{FEATURES_OPTION}=host"} & set(flags):
        return flags
    given = {flag.partition("=")[0] for flag in flags if not flag.endswith("=host")}
    naming = [f"--iree-llvmcpu-target-triple={host.architecture}-unknown-linux-gnu", f"{CPU_OPTION}={host.cpu}"]
    pinned = [flag for flag in flags if flag not in (f"{CPU_OPTION}=host", f"{FEATURES_OPTION}=host")]
    pinned += [flag for flag in naming if flag.partition("=")[0] not in given]
    usual = set(ask((), _resolve_in_worker, toolchain, tuple(pinned), "cpu", True).required_features)
    changes = [f"{'-' if name in usual else '+'}{name}" for name in sorted(usual ^ set(host.required_features))]
    return pinned + [f"{FEATURES_OPTION}={','.join(changes)}"] * bool(changes and FEATURES_OPTION not in given)


def ask_target(ask: Callable[..., Any], toolchain: Toolchain, case: Case, recipe: str, name: str) -> Target:
    """`ask` calls in a worker, since a compiler may crash or hang on anything."""
    flags = tuple(compile_flags(recipe, case.iree_flags, target=name))
    return ask((), _resolve_in_worker, toolchain, flags, name, bool(case.iree_flags))


def _resolve_in_worker(toolchain: Toolchain, flags: tuple[str, ...], name: str, has_user_flags: bool) -> Target:
    with stage("compile"):
        return resolve_target(toolchain, list(flags), name, has_user_flags)


def resolve_target(toolchain: Toolchain, flags: list[str], name: str = "cpu", has_user_flags: bool = True) -> Target:
    """Asks the compiler, on an empty module. This also finds a mistyped flag or architecture before any real work."""
    backend, _, wanted = name.partition(":")
    unknown = RequestError(f"IREE does not know --target {name}. Use, for example, {EXAMPLES[backend]}.")
    try:
        printed = toolchain.run([*flags, "--compile-to=preprocessing"], "module {}")
    except StageError as error:
        if wanted and re.search(r"Unknown \w+ target|Unknown CPU", error.message):
            raise unknown from error
        if not has_user_flags or is_crash(error.ending):
            raise
        raise RequestError(f"The compiler refuses these flags: {error.message}\nCorrect --iree-flag.") from error
    if not printed.strip() and not has_user_flags:
        raise no_module()
    devices = {BACKENDS.get(each, each) for each in re.findall(r'device\.target<"(\w+)"', printed)}
    attributes = dict(re.findall(r'\b(cpu|cpu_features|target_triple|arch) = "([^"]*)"', printed))
    if devices != {backend} or (backend == "cpu" and "target_triple" not in attributes):
        raise RequestError(f"With these flags the compiler builds no {backend} module. Correct --iree-flag.")
    if backend != "cpu":
        if "arch" not in attributes or (backend == "metal" and wanted not in ("", attributes["arch"])):
            raise unknown
        return Target(attributes["arch"], "", (), backend, name)
    architecture = cpu.architecture(attributes["target_triple"].partition("-")[0])
    # A feature may be listed twice, and then the later sign counts.
    signs = {name[1:]: name[:1] for name in attributes.get("cpu_features", "").split(",")}
    features = {name for name, sign in signs.items() if sign == "+"}
    if architecture == "aarch64":
        features.add("neon")  # Part of the architecture, so not always listed.
    return Target(architecture, attributes.get("cpu", "generic"), tuple(sorted(features)), backend, name)


def _cpu_flags(name: str) -> list[str]:
    if name == "host":
        return [f"{CPU_OPTION}=host"]
    triple = "aarch64" if re.match(ARM_CPUS, name) else "x86_64"
    name = {"aarch64": "generic", "x86_64": "x86-64"}.get(cpu.architecture(name), name)
    return [f"--iree-llvmcpu-target-triple={triple}-unknown-linux-gnu", f"{CPU_OPTION}={name}"]


def _known_to_iree(architecture: str) -> str:
    match = re.fullmatch(r"sm_?(\d{2,3})[af]?", NVIDIA_NAMES.get(architecture, architecture))
    return nearest_cuda(int(match[1])) if match else architecture
