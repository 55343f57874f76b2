"""IREE: an Artifact, run as a user would run it."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from sharkbench.builds.artifact import PACKAGES, build_artifact
from sharkbench.builds.build import Build, StoredArtifact
from sharkbench.compiler.target import DATA_TILING
from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.core.recipe import Tuning
from sharkbench.core.result import Result
from sharkbench.core.signature import Call, Signature
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, main_types
from sharkbench.engines.iree_tools import NO_STATE, ToolModule
from sharkbench.errors import StageError
from sharkbench.machine.gpu import Device
from sharkbench.runtime.compatibility import find_device
from sharkbench.runtime.compiled import Compiled
from sharkbench.runtime.device import list_devices
from sharkbench.runtime.module import Module
from sharkbench.scenarios import SCENARIOS, scenario_of
from sharkbench.store.cache import Entry
from sharkbench.toolchains.runtime import KeptRuntime

# The one rewrite that rounds more than the model does. A model that it upsets keeps all the others.
WINOGRAD = "conv_as_winograd"
# Data tiling serves only the matmuls that our kernels leave to IREE, and crashes on some sums of products.
TILING_FAULTS, NO_DATA_TILING = (
    r"SIGSEGV|\b(un)?pack\b|encoding|large vector sizes",
    tuple(f"{flag}=false" for flag in DATA_TILING.values()),
)
TUNE_NOTE = "Uses what tune found on this CPU:"
# The one that this process has loaded.
_modules: list[Module] = []


def variants(build: Build) -> Tiers:
    if isinstance(build.origin, StoredArtifact) and build.origin.entry:
        return [[Variant(build.case.recipe, partial(_described, build, build.origin.entry))]]
    stored = build.model.tuning if build.has_model else None

    def of(name: str, recipe: str, tuning: Tuning, *notes: str) -> Variant:
        def prepare() -> Prepared:
            prepared = prepare_with(build, recipe, tuning)
            tune = {"tune": "used" if tuning is stored else "ignored"} if stored else {}
            return replace(prepared, details=prepared.details | tune, notes=prepared.notes + notes)

        return Variant(name, prepare)

    def with_less(result: Result) -> Variant | None:
        if result.stage == "compile" and build.case.backend == "cpu" and re.search(TILING_FAULTS, str(result.error)):
            return of("tuned without data tiling", "tuned", Tuning(flags=NO_DATA_TILING))
        is_suspect = result.status == "wrong" and WINOGRAD in result.details["rewrites"]
        return of(f"tuned without {WINOGRAD}", "tuned", Tuning((WINOGRAD,))) if is_suspect else None

    recipe = build.case.recipe
    if build.case.capture == "onnx" and build.has_model and build.model.source.kind != "onnx":
        notes = ["--capture onnx goes through IREE's own importer, with no rewrites."] * (recipe == "tuned")
        recipe = "stock" if recipe == "tuned" else recipe
        return [[of(recipe, recipe, Tuning(), *notes)]]
    if not build.has_model or recipe != "tuned":
        return [[of(recipe, recipe, Tuning())]]
    tiers = [[replace(of(recipe, recipe, Tuning()), retry=with_less)], [of("stock", "stock", Tuning())]]
    if stored and not build.context.ignores_tuning:
        note = f"{TUNE_NOTE} {stored}. --ignore-tune gives the defaults."
        tiers.insert(0, [of("what tune stored", recipe, stored, note)])
    return tiers


def prepare_with(build: Build, recipe: str, tuning: Tuning) -> Prepared:
    return _described(build, *build_artifact(build, recipe, tuning))


def _described(build: Build, *entries: Entry) -> Prepared:
    gpu, toolchain = build.context.placement.gpu, build.context.toolchain
    runtime = toolchain.runtime if toolchain else None
    prepared = describe_artifact(entries[-1].folder, gpu.index if gpu else None, build.context.devices_of, runtime)
    details = {**prepared.details, "from_artifact": build.has_fixed_options, "compiler": entries[-1].facts}
    details |= entries[-2].facts.get("details", {}) if entries[1:] else {}
    rounded = build.model.rounded if build.has_model else None
    entries = (rounded.entry, *entries) if rounded else entries
    return replace(
        prepared, entries=entries, details=details, notes=tuple(rounded.entry.facts["notes"]) if rounded else ()
    )


def describe_artifact(
    folder: Path,
    wanted: int | str | None = None,
    devices_of: Callable[[str], list[Device]] = list_devices,
    runtime: KeptRuntime | None = None,
) -> Prepared:
    manifest = Manifest.open(folder)
    device, obstacle = find_device(manifest, folder, wanted, devices_of, runtime.version if runtime else None)
    if runtime and not runtime.bindings and manifest.signature.state:
        obstacle = obstacle or NO_STATE
    return Prepared(
        partial(_load, manifest.signature),
        manifest.toolchain | ({"runtime_sha256": runtime.sha256} if runtime else {}),
        imports=("iree.runtime",),
        folder=folder,
        size=sum(manifest.files[name]["size"] for name in (MODULE_FILE, WEIGHTS_FILE)),
        recipe=manifest.recipe,
        details={
            "architecture": manifest.architecture,
            "cpu": manifest.cpu,
            "flags": manifest.flags,
            "rewrites": manifest.rewrites,
            "schedule": manifest.schedule,
            "weight_bytes": manifest.weight_bytes,
        },
        obstacle=obstacle,
        weight_types=main_types(manifest.weight_bytes),
        device=device,
        device_bytes=_device_bytes,
        precision=manifest.case.precision,
        runtime=runtime,
        share=partial(_share, manifest.signature) if manifest.packed else None,
    )


def load_call(prepared: Prepared, threads: int) -> Call:
    assert prepared.folder
    if prepared.runtime:
        if not prepared.runtime.bindings:
            return ToolModule(prepared.folder, prepared.runtime, threads, prepared.device).call
        _require_loaded(prepared.runtime)
    _modules[:] = [Module(prepared.folder, threads, prepared.device.index if prepared.device else None)]
    return _modules[0]._call


def _load(signature: Signature, prepared: Prepared, threads: int) -> Any:
    return scenario_of(signature).over(load_call(prepared, threads), signature)


class _Streamed(Module):
    """Each thread of a race holds one stream throughout, and so has a state of its own."""

    _keeps_state = False
    held: ExitStack


def _share(signature: Signature, prepared: Prepared, threads: int, streams: int) -> Callable[[], Any]:
    assert prepared.folder
    module = _Streamed(prepared.folder, threads, streams=streams)
    module.held = ExitStack()

    def load() -> Any:
        module.held.enter_context(module._stream())
        return scenario_of(signature).over(module._call, signature)

    return load


def _device_bytes() -> int | None:
    if not _modules:
        return None
    with _modules[0]._stream() as session:
        return cast(Compiled, _modules[0]._executable).device_bytes(session)


def _require_loaded(runtime: KeptRuntime) -> None:
    """An editable installation of IREE can come before anything on the path."""
    import iree.runtime

    if not Path(iree.runtime.__file__).is_relative_to(runtime.folder):
        raise StageError(
            "run", f"{iree.runtime.__file__} was loaded in place of runtime {runtime.version}. Uninstall it."
        )


ENGINE = Engine(
    PACKAGES, {each.name: variants for each in SCENARIOS}, needs_model=False, writes_files=True, has_low_bits=True
)
