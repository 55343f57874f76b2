"""From what the user asked for to Builds: resolves the source, fills in the Cases, and makes their Goldens."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.case import IMAGE_FIELDS, RANGES, ROOM_FIELDS, SHAPE_FIELDS, Case, local_path, refuse_options
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.precision import precision_named
from sharkbench.core.recipe import Tuning
from sharkbench.engines.base import Build, Model
from sharkbench.engines.iree import TUNE_NOTE
from sharkbench.errors import RequestError, Unavailable
from sharkbench.errors.stages import stage
from sharkbench.files import hash_file, hash_value
from sharkbench.inputs.generators.plugins import plugin_versions
from sharkbench.inputs.npz import read_inputs
from sharkbench.machine import cpu
from sharkbench.machine.packages import versions
from sharkbench.pipeline.run import Run
from sharkbench.processing.items import gather
from sharkbench.request.settings import catalog_of
from sharkbench.scenarios import scenario_of
from sharkbench.sources import OWN_MODEL_OPTIONS, open_source
from sharkbench.sources.architecture import Architecture
from sharkbench.sources.base import Inspection, Source
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.diffusion import Pipeline
from sharkbench.sources.repository import Folder
from sharkbench.sources.torchvision_model import TorchvisionModel
from sharkbench.store.cache import Entry
from sharkbench.store.tunings import TUNINGS_FOLDER, read_tuning
from sharkbench.toolchains.compiler import COMPILER_PACKAGE

# Exporting needs the second, and it takes seconds to import.
TORCH = ("torch", "torch._dynamo")
TRANSFORMERS = (*TORCH, "transformers.modeling_utils")
# What a Workload does not depend on. The model's name stands in the key as the hashes of its files.
NOT_IN_MODEL_KEY = (
    "model", "revision", "inputs", "target", "recipe", "iree_flags", "disabled_rewrites", "precision", "capture",
    "tf32", "engine_options",
)  # fmt: skip
FILLED_FIELDS = ("task", "dynamic", *SHAPE_FIELDS, *IMAGE_FIELDS, *RANGES, *ROOM_FIELDS)
log = logging.getLogger(__name__)


def tank_may_stand_in(run: Run, model: str) -> bool:
    """Only for a name. A path means the files that are there now, whatever was once built of them."""
    could_be_name = not model.startswith(("/", ".", "~")) and not model.endswith("/") and model.count("/") < 2
    is_in_folder = "/" in model and local_path(model.partition("/")[0])
    return could_be_name and not is_in_folder and not local_path(model) and run.tank is not None


def open_models(
    run: Run, cases: list[Case], live: object | None, approve: Callable[[Case], None] = lambda case: None
) -> list[Model]:
    """Where the model is not at hand, a tank may have its files."""
    try:
        return _open_models(run, cases, live, approve)
    except Unavailable:
        if not tank_may_stand_in(run, cases[0].model):
            raise
        from sharkbench.pipeline.recall import stored_source

        if not (stored := stored_source(run, cases[0])):
            raise
    return _open_models(run, cases, live, approve, stored)


def _open_models(
    run: Run, cases: list[Case], live: object | None, approve: Callable[[Case], None], stored: Folder | None = None
) -> list[Model]:
    """Every Case of a sweep is inspected before any weights are fetched, so bad input is refused early."""
    first = cases[0]
    if first.is_redacted:
        raise RequestError("Only hashes of this Case's inputs were kept. Give the texts or the files in their place.")
    inputs_hash = None
    if first.inputs:
        read_inputs(first.inputs)
        inputs_hash = hash_file(Path(first.inputs).expanduser())
    gather(first.items)
    files = [Path(name).expanduser() for kind, names in first.items if kind != "text" for name in names]
    if unrepeatable := [path for path in files if not path.is_file()]:
        raise RequestError(f"{unrepeatable[0]} can be read only once, and several workers need it. Save it as a file.")
    inputs_hash = hash_value(list(map(hash_file, files))) if files else inputs_hash
    log.info("load: %s", first.model)

    def make(function: Callable[..., Any], *arguments: Any) -> tuple[Path, dict[str, Any]]:
        key = {"arguments": arguments, "versions": versions("torch", "transformers", "timm")}
        entry = run.step("config", key, function, *arguments, first_stage="load", imports=TRANSFORMERS)
        return entry.folder, entry.facts

    catalog = catalog_of(run.settings)
    source = open_source(first, live, run.settings.offline, run.cache.scratch, catalog, make, stored)

    def key(case: Case, identity: Any) -> dict[str, Any]:
        request = {name: value for name, value in case.changed_fields().items() if name not in NOT_IN_MODEL_KEY}
        return {
            "source": identity,
            "request": request | ({"full_size": True} if case.full_size else {}),
            "inputs": inputs_hash,
            "versions": versions(*source.packages) | plugin_versions(),
        }

    def inspect(case: Case) -> Inspection:
        if source.identity() is None:
            with run.using_cpu(), run.pool.worker(TORCH, "load") as worker:
                return worker.call("load", source.inspect, case)
        imports = TRANSFORMERS if "transformers" in source.packages else TORCH
        step = partial(run.step, first_stage="load", imports=imports)
        return Inspection.from_json(step("inspection", key(case, source.identity()), _inspect, source, case).facts)

    inspections = {}
    for case in cases:
        inspection = inspect(case)
        if case.full_size and inspection.case.new_tokens and "iree" not in run.settings.engines:
            inspection = inspect(replace(case, full_size=False))  # Only an Artifact has room beyond its timed sizes.
        filled = replace(case, full_size=False, **{name: getattr(inspection.case, name) for name in FILLED_FIELDS})
        approve(filled)
        if inspection.footprint:
            inspection.footprint.require_fit(filled, run.memory_bytes)
        inspections[filled] = inspection
    if (first.seq_len or first.seq_range) and not any(case.seq_len or case.prompt_len for case in inspections):
        log.warning("--seq-len is ignored, since this model takes no text")
    source.fetch_weights(next(iter(inspections)))
    return [
        Model(
            source,
            case,
            key(case, inspection.fingerprint or source.identity()),
            (*TORCH, *inspection.imports),
            catalog.names_of(case.model)[0],
            _is_public(source, case),
        )
        for case, inspection in inspections.items()
    ]


def _is_public(source: Source, case: Case) -> bool:
    if case.private_values or (case.ip_adapter and local_path(case.ip_adapter)):
        return False
    if isinstance(source, (Architecture, TorchvisionModel)):
        return True
    if not isinstance(source, (Checkpoint, Pipeline)):
        return False
    is_generated = case.weights == "random" and not (isinstance(source, Checkpoint) and source.has_adapter)
    return is_generated or all(getattr(each, "is_public", False) for each in source.repositories)


def build_from_model(run: Run, model: Model) -> Build:
    def golden_for(precision: str) -> Entry:
        key = {**model.key, "precision": precision}
        return run.step("golden", key, _golden, model, precision, first_stage="load", imports=model.imports)

    golden, is_tunable = golden_for(model.case.precision), (model.case.recipe, model.case.target) == ("tuned", "cpu")
    return Build(
        model.case,
        golden.folder,
        golden.digest,
        run.step,
        run.threads,
        model,
        weight_bytes=golden.facts["weight_bytes"],
        notes=tuple(golden.facts["notes"]),
        tuning=_stored_tuning(run, model) if is_tunable else None,
        ignores_tuning=run.settings.ignore_tune,
        linear_bytes=golden.facts["linear_bytes"],
        has_convolutions=golden.facts["has_convolutions"],
        tf32_golden=golden_for("tf32").folder if model.case.tf32 else None,
    )


def _stored_tuning(run: Run, model: Model) -> Tuning | None:
    """`tune` works at the timed sizes, and `compile` may make room for more."""
    wider = ("dynamic", *RANGES, *ROOM_FIELDS)
    timed = {name: value for name, value in model.key["request"].items() if name not in wider}
    narrow = replace(model, key=model.key | {"request": timed})
    return read_tuning(tuning_file(run, model)) or read_tuning(tuning_file(run, narrow))


def tuning_file(run: Run, model: Model) -> Path:
    """One for each model, shape, CPU and compiler. It outlasts upgrades of the other packages."""
    key = {
        "model": {name: value for name, value in model.key.items() if name != "versions"},
        "given": [model.case.iree_flags, model.case.disabled_rewrites],
        "cpu": [cpu.cpu_name(), cpu.host_features()],
        "compiler": {COMPILER_PACKAGE: run.toolchain.version} if run.toolchain else versions(COMPILER_PACKAGE),
    }
    key |= {name: value for name, value in model.case.changed_fields().items() if name in ("precision", "capture")}
    return run.cache.root / TUNINGS_FOLDER / f"{hash_value(key)}.json"


def build_from_artifact(run: Run, cases: list[Case]) -> Build:
    """An Artifact keeps its Program and its Golden, so only the target and the flags are open to choice."""
    folder = Path(cases[0].model).expanduser()
    fixed: tuple[str, ...] = (*OWN_MODEL_OPTIONS, "batch_size", "seq_len", "inputs", "disabled_rewrites")
    run.cache.hold_folder(folder)
    manifest = open_checkable(folder)
    built = replace(manifest.case, recipe=manifest.recipe)
    fixed += tuple(
        name
        for name in ("recipe", "precision", "capture", "dynamic")
        if getattr(cases[0], name) != getattr(built, name)
    )
    refuse_options(cases[0], fixed + tuple(RANGES), "an Artifact, whose Program is fixed", run.settings.named)
    open_to_choice = ("model", "iree_flags", "target", "tf32", "engine_options")
    case = replace(built, **{name: getattr(cases[0], name) for name in open_to_choice})
    notes = tuple(note for note in manifest.notes if not note.startswith(TUNE_NOTE))
    golden, digest = folder / GOLDEN_FOLDER, hash_value(manifest.files)
    return Build(case, golden, digest, run.step, run.threads, artifact=folder, notes=notes)


def open_checkable(folder: Path) -> Manifest:
    manifest = open_intact(folder)
    if not Golden.open(folder / GOLDEN_FOLDER).sets:
        raise RequestError(
            f"{folder} has no inputs to be checked or timed on: the model takes only its maker's own, which do not "
            "travel. Give the model itself, with those inputs."
        )
    return manifest


def open_intact(folder: Path) -> Manifest:
    manifest = Manifest.open(folder)
    manifest.require_files(folder, list(manifest.files), compare_hashes=True)
    return manifest


def _inspect(folder: Path, source: Source, case: Case) -> dict[str, Any]:
    return source.inspect(case).to_json()


def _golden(folder: Path, model: Model, precision: str) -> dict[str, Any]:
    import torch

    from sharkbench.workloads.channels_last import has_convolutions
    from sharkbench.workloads.workload import Workload

    workload = model.load()
    with stage("check"):
        notes = workload.notes + scenario_of(model.case).write_golden(folder, workload, precision_named(precision))
    modules = (workload.boundaries if isinstance(workload, Workload) else workload.model).modules()
    return {
        "notes": notes,
        "weight_bytes": sum(tensor.nbytes for tensor in workload.tensors().values()),
        "linear_bytes": sum(each.weight.nbytes for each in modules if type(each) is torch.nn.Linear),
        "has_convolutions": isinstance(workload, Workload) and has_convolutions(workload.boundaries),
    }
