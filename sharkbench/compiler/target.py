"""The flags of each recipe, and the CPU that they resolve to."""

import re
from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import STACK_BYTES
from sharkbench.compiler.toolchain import Toolchain
from sharkbench.core import cpu
from sharkbench.core.errors import RequestError, StageError

CPU_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
RECIPE_FLAGS = {
    "stock": ("--iree-opt-data-tiling",),
    "tuned": ("--iree-opt-data-tiling", f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}"),
}


@dataclass(frozen=True)
class Target:
    """What "host" and the user's flags came to, in the compiler's own words."""

    architecture: str
    cpu: str
    features: tuple[str, ...]

    @property
    def required_features(self) -> list[str]:
        return sorted(set(self.features) & cpu.LINUX_NAMES.keys())


def compile_flags(recipe: str, user_flags: tuple[str, ...], tune_flags: tuple[str, ...] = ()) -> list[str]:
    """A flag from `tune` replaces the recipe's of the same name, and one of the user's replaces either."""
    flags = [*CPU_FLAGS, *RECIPE_FLAGS[recipe]]
    for later in (tune_flags, user_flags):
        names = {flag.partition("=")[0] for flag in later}
        flags = [flag for flag in flags if flag.partition("=")[0] not in names] + list(later)
    return flags


def resolve_target(toolchain: Toolchain, flags: list[str]) -> Target:
    """Asks the compiler, on an empty module. This also finds a mistyped flag before any real work."""
    try:
        printed = toolchain.run([*flags, "--compile-to=preprocessing"], "module {}")
    except StageError as error:
        raise RequestError(f"The compiler refuses these flags: {error.message}\nCorrect --iree-flag.") from error
    attributes = dict(re.findall(r'\b(cpu|cpu_features|target_triple) = "([^"]*)"', printed))
    if "target_triple" not in attributes:
        raise RequestError("With these flags the compiler builds no CPU module. Correct --iree-flag.")
    architecture = cpu.architecture(attributes["target_triple"].partition("-")[0])
    # A feature may be listed twice, and then the later sign counts.
    signs = {name[1:]: name[:1] for name in attributes.get("cpu_features", "").split(",")}
    features = {name for name, sign in signs.items() if sign == "+"}
    if architecture == "aarch64":
        features.add("neon")  # Part of the architecture, so not always listed.
    return Target(architecture, attributes.get("cpu", "generic"), tuple(sorted(features)))
