"""From what the user asked for to Builds: resolves the source, fills in the Cases, and makes their Goldens."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.builds.artifact import COMPILING
from sharkbench.builds.build import Build, Model, Placement, RoundedWeights, StoredArtifact, StoredProgram, Weights
from sharkbench.builds.quantised import rounded_weights
from sharkbench.core.case import FILLED_FIELDS, LATE_FIELDS, REACH_FIELDS, Case, entering, local_path, refuse_options
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.precision import precision_named
from sharkbench.core.recipe import Tuning
from sharkbench.engines.iree import TUNE_NOTE
from sharkbench.errors import RequestError, Unavailable
from sharkbench.errors.stages import stage
from sharkbench.files import hash_file, hash_value
from sharkbench.graphs.executable import GraphDocument, holds_graphs
from sharkbench.inputs.generators.plugins import plugin_versions
from sharkbench.inputs.npz import read_inputs
from sharkbench.machine import cpu
from sharkbench.machine.packages import versions
from sharkbench.pipeline.placement import context_of
from sharkbench.pipeline.run import Run
from sharkbench.processing.items import gather
from sharkbench.request.settings import catalog_of
from sharkbench.request.validity import with_own_capture
from sharkbench.scenarios import scenario_of
from sharkbench.sources import open_source
from sharkbench.sources.base import Inspection, ProgramSource, Source
from sharkbench.sources.files.repository import Folder
from sharkbench.store.cache import Entry
from sharkbench.store.tunings import TUNINGS_FOLDER, read_tuning
from sharkbench.toolchains.compiler import COMPILER_PACKAGE

# Exporting needs the second, and it takes seconds to import.
TORCH = ("torch", "torch._dynamo")
TRANSFORMERS = (*TORCH, "transformers.modeling_utils")
# What inspecting a user's module imports. Its worker has no more, since it reads sys.modules.
INSPECTING = ("torch.export._trace", "sharkbench.sources.modules.loading")
# The model's name stands in the key as the hashes of its files.
IN_MODEL_KEY = entering("load")
# An Artifact takes these, if they are what it was built with.
MAY_BE_REPEATED = ("recipe", "precision", "capture", "dynamic")
FOR_THIS_MACHINE = "It keeps the target that it failed on. To run it on this CPU, add --target cpu:host."
log = logging.getLogger(__name__)


def tank_may_stand_in(run: Run, model: str) -> bool:
    """Only for a name. A path means the files that are there now, whatever was once built of them."""
    could_be_name = not model.startswith(("/", ".", "~")) and not model.endswith("/") and model.count("/") < 2
    is_in_folder = "/" in model and local_path(model.partition("/")[0])
    return could_be_name and not is_in_folder and not local_path(model) and run.tank is not None


def open_models(
    run: Run,
    cases: list[Case],
    live: object | None,
    approve: Callable[..., None] = lambda case, source: None,
    with_weights: bool = True,
) -> list[Model]:
    """Where the model is not at hand, a tank may have its files. Only those `with_weights` can be built."""
    try:
        return _open_models(run, cases, live, approve, with_weights)
    except Unavailable:
        if not tank_may_stand_in(run, cases[0].model):
            raise
        from sharkbench.pipeline.recall import stored_source  # It takes long to import, and few runs need it.

        if not (stored := stored_source(run, cases[0])):
            raise
    return _open_models(run, cases, live, approve, with_weights, stored)


def _open_models(
    run: Run,
    cases: list[Case],
    live: object | None,
    approve: Callable[..., None],
    with_weights: bool,
    stored: Folder | None = None,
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

    def make(function: Callable[..., Any], *arguments: Any, imports: tuple[str, ...] = TRANSFORMERS) -> Any:
        key = {"arguments": arguments, "versions": versions("torch", "transformers", "timm")}
        entry = run.step("config", key, function, *arguments, first_stage="load", imports=imports)
        return entry.folder, entry.facts

    catalog = catalog_of(run.settings)
    source = open_source(first, live, run.settings.offline, run.cache.scratch, catalog, make, stored)

    def key(case: Case, identity: Any) -> dict[str, Any]:
        request = {name: value for name, value in case.changed_fields().items() if name in IN_MODEL_KEY}
        return {
            "source": identity,
            "request": request | ({"full_size": True} if case.full_size else {}),
            "inputs": inputs_hash,
            "versions": versions(*source.packages) | plugin_versions(),
        }

    def inspect(case: Case) -> Inspection:
        if source.identity() is None:
            with run.using_cpu(), run.pool.worker((*TORCH, *INSPECTING), "run") as worker:
                return worker.call("load", source.inspect, case)
        imports = TRANSFORMERS if "transformers" in source.packages else TORCH
        step = partial(run.step, first_stage="load", imports=imports)
        return Inspection.from_json(step("inspection", key(case, source.identity()), _inspect, source, case).facts)

    inspections, streamed = {}, {}
    for case in cases:
        inspection = inspect(case)
        filled = replace(case, full_size=False, **{name: getattr(inspection.case, name) for name in FILLED_FIELDS})
        approve(filled := with_own_capture(filled, source.kind), source=source.kind)
        if filled.task:
            scenario_of(filled).task_for(filled.task)  # It refuses one that it cannot run.
        if inspection.footprint:
            footprint = replace(inspection.footprint, more_copies=scenario_of(filled).more_copies)
            (footprint := footprint.within(run.memory_bytes, filled.precision)).require_fit(filled, run.memory_bytes)
            streamed[filled] = bool(footprint.streamed_bits)
        inspections[filled] = inspection
    if (first.seq_len or first.seq_range) and not any(case.seq_len or case.prompt_len for case in inspections):
        log.warning("--seq-len is ignored, since this model takes no text")
    if with_weights:
        source.fetch_weights(next(iter(inspections)))
    return [
        Model(
            source,
            case,
            key(case, inspection.fingerprint or source.identity()),
            (*TORCH, *inspection.imports),
            catalog.names_of(case.model)[0],
            processing=inspection.processing,
            is_streamed=streamed.get(case, False),
        )
        for case, inspection in inspections.items()
    ]


def build_from_model(run: Run, model: Model, placement: Placement) -> Build:
    def golden_for(precision: str, rounded: RoundedWeights | None) -> Entry:
        key = {**model.key, "precision": precision} | ({"weights": rounded.entry.digest} if rounded else {})
        return run.step("golden", key, _golden, model, precision, rounded, first_stage="load", imports=model.imports)

    model = replace(model, calibration=run.calibration)
    model = replace(model, rounded=rounded_weights(run.step, model))
    case, golden = model.case, golden_for(model.case.precision, model.rounded)
    weights = Weights(
        *(golden.facts[name] for name in ("weight_bytes", "linear_bytes", "has_convolutions", "precision"))
    )
    tuning = _stored_tuning(run, model) if (case.recipe, case.target) == ("tuned", "cpu") else None
    origin, notes = replace(model, weights=weights, tuning=tuning), tuple(golden.facts["notes"])
    context = context_of(run, placement)
    return Build(case, origin, context, golden.folder, golden.digest, notes, lambda *own: golden_for(*own).folder)


def _stored_tuning(run: Run, model: Model) -> Tuning | None:
    """`tune` works at the timed sizes, and `compile` may make room for more."""
    timed = {name: value for name, value in model.key["request"].items() if name not in REACH_FIELDS}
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


def build_from_source(run: Run, source: ProgramSource, placement: Placement) -> Build:
    log.info("load: %s", source.case.model)
    key = {"source": source.identity(), "recipe": source.case.recipe, "versions": versions(COMPILER_PACKAGE)}
    step = partial(run.step, first_stage="load", imports=COMPILING)
    golden = step("golden", key, source.write_golden)
    program = step("program", key, source.write_program, golden.folder, golden.facts)
    is_elsewhere = bool(placement.absence) and source.has_own_options and source.case.backend == "cpu"
    notes = tuple(golden.facts["notes"]) + (FOR_THIS_MACHINE,) * is_elsewhere
    origin = StoredProgram(program, source.processor, source)
    return Build(source.case, origin, context_of(run, placement), golden.folder, golden.digest, notes)


def build_from_artifact(run: Run, asked: Case, placement: Placement) -> Build:
    """An Artifact keeps its Program and its Golden, so only the options of later stages are open to choice."""
    run.cache.hold_folder(folder := Path(asked.model).expanduser())
    manifest = open_checkable(folder)
    built = replace(manifest.case, recipe=manifest.recipe)
    agreed = [name for name in MAY_BE_REPEATED if getattr(asked, name) == getattr(built, name)]
    fixed = tuple(name for name in entering("source", "load", "lower") if name not in (*agreed, "trust_remote_code"))
    refuse_options(asked, fixed, "an Artifact, whose Program is fixed", run.settings.named)
    case = replace(built, **{name: getattr(asked, name) for name in LATE_FIELDS})
    notes = tuple(note for note in manifest.notes if not note.startswith(TUNE_NOTE))
    golden, digest = folder / GOLDEN_FOLDER, hash_value(manifest.files)
    return Build(case, StoredArtifact(folder), context_of(run, placement), golden, digest, notes)


def open_checkable(folder: Path) -> Any:
    """Gives the manifest, or what ONNX Runtime's folder has in its place."""
    manifest = (GraphDocument if holds_graphs(folder) else Manifest).open(folder)
    manifest.require_files(folder, list(manifest.files), compare_hashes=True)
    if not ((golden := Golden.open(folder / GOLDEN_FOLDER)).sets or golden.is_empty):
        raise RequestError(
            f"{folder} has no inputs to be checked or timed on: the model takes only its maker's own, which do not "
            "travel. Give the model itself, with those inputs."
        )
    return manifest


def _inspect(folder: Path, source: Source, case: Case) -> dict[str, Any]:
    return source.inspect(case).to_json()


def _golden(folder: Path, model: Model, precision: str, rounded: RoundedWeights | None) -> dict[str, Any]:
    import torch

    from sharkbench.workloads.channels_last import has_convolutions

    with model.opened() as workload, stage("check"):
        if rounded:
            rounded.put_into(workload)
        notes = workload.notes + scenario_of(model.case).write_golden(folder, workload, precision_named(precision))
    return {
        "notes": notes,
        "weight_bytes": sum(tensor.nbytes for tensor in workload.tensors().values()),
        "linear_bytes": sum(each.weight.nbytes for each in workload.model.modules() if type(each) is torch.nn.Linear),
        "has_convolutions": has_convolutions(workload.model),
        "precision": getattr(workload, "own_precision", None),
    }
