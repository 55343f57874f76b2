"""What an engine is. It prepares its files, loads them and calls them, and never times or judges itself.

Importing an engine imports no framework.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Build, RoundedWeights
from sharkbench.core.limits import EngineOption, Limit
from sharkbench.core.result import Result
from sharkbench.machine.gpu import Device
from sharkbench.machine.packages import installed_version
from sharkbench.store.cache import Entry
from sharkbench.toolchains.runtime import KeptRuntime


@dataclass(frozen=True)
class Prepared:
    """An engine's files, and what its Result reports. `obstacle` says why they cannot run on this machine.

    `load` runs in the engine's own process, after the `imports`. It gets this and a thread count, and gives what the
    scenario calls. `device` is the GPU that it uses, and `device_bytes` counts its memory if the driver does not.
    `saved_precision` is that of a file which it runs as it is, and whose bounds it is held to. It is
    checked against its `rounded` weights, if it has made its own.

    Under load, each stream is loaded by itself. But `share` gets all the threads and the number of streams, and may
    give a function that loads a stream on one copy of the weights.
    """

    load: Callable[["Prepared", int], Any]
    toolchain: dict[str, str]
    imports: tuple[str, ...]
    folder: Path | None = None
    size: int | None = None
    entries: tuple[Entry, ...] = ()
    recipe: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    obstacle: str | None = None
    weight_types: tuple[str, ...] = ("fp32",)
    device: Device | None = None
    device_bytes: Callable[[], int | None] | None = None
    precision: str = "fp32"
    saved_precision: str | None = None
    rounded: RoundedWeights | None = None
    tf32: bool = False
    runtime: KeptRuntime | None = None
    share: Callable[["Prepared", int, int], Callable[[], Any] | None] | None = None


@dataclass(frozen=True)
class Variant:
    """One way to run a Case. Its `name` is only shown. `retry` may give another to try after its Result failed."""

    name: str
    prepare: Callable[[], Prepared]
    retry: Callable[[Result], "Variant | None"] = lambda result: None


# The first tier with a correct variant wins, and in it the fastest.
Tiers = list[list[Variant]]


@dataclass(frozen=True)
class Engine:
    """`variants` has a function for each scenario that it runs, by that scenario's name.

    Unless it `has_low_bits`, it is given a Case of under 8 bits in int8.
    """

    packages: tuple[str, ...]
    variants: Mapping[str, Callable[[Build], Tiers]]
    options: Mapping[str, EngineOption] = field(default_factory=dict)
    limits: tuple[Limit, ...] = ()
    needs_model: bool = True
    writes_files: bool = False
    has_low_bits: bool = False


def release_of(package: str) -> dict[str, str]:
    return {"name": package, "version": str(installed_version(package))}


def main_types(weight_bytes: Mapping[str, int]) -> tuple[str, ...]:
    """Biases and gains stay fp32, so a type is named only if it holds a real share."""
    return tuple(name for name, size in weight_bytes.items() if size >= sum(weight_bytes.values()) / 100)
