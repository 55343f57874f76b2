"""From what the user asked for to Builds: resolves the source, fills in the Cases, and makes their Goldens."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.compiler.toolchain import COMPILER_PACKAGE
from sharkbench.core import cpu
from sharkbench.core.case import SHAPE_FIELDS, Case
from sharkbench.core.files import hash_file, hash_value
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.stages import stage
from sharkbench.engines.base import Build, Model
from sharkbench.models.inputs_file import read_inputs
from sharkbench.models.sources import open_source, refuse_options
from sharkbench.models.sources.base import Inspection, Source
from sharkbench.pipeline.run import Run
from sharkbench.store.keys import versions
from sharkbench.store.tunings import TUNINGS_FOLDER, read_tuning

# Exporting needs the second, and it takes seconds to import.
TORCH = ("torch", "torch._dynamo")
# What a Workload does not depend on. The model's name stands in the key as the hashes of its files.
NOT_IN_MODEL_KEY = ("model", "revision", "inputs", "target", "recipe", "iree_flags", "disabled_rewrites")
log = logging.getLogger(__name__)


def open_models(run: Run, cases: list[Case], live: object | None) -> list[Model]:
    """Every Case of a sweep is inspected before any weights are fetched, so bad input is refused early."""
    first = cases[0]
    inputs_hash = None
    if first.inputs:
        read_inputs(first.inputs)
        inputs_hash = hash_file(Path(first.inputs).expanduser())
    log.info("load: %s", first.model)
    source = open_source(first, live, run.settings.offline, run.cache.scratch)

    def key(case: Case, identity: Any) -> dict[str, Any]:
        request = {name: value for name, value in case.changed_fields().items() if name not in NOT_IN_MODEL_KEY}
        return {
            "source": identity,
            "request": request,
            "inputs": inputs_hash,
            "versions": versions(*source.packages),
        }

    inspections = {}
    for case in cases:
        if source.identity() is None:
            with run.using_cpu(), run.pool.worker(TORCH, "load") as worker:
                inspection = worker.call("load", source.inspect, case)
        else:
            imports = (*TORCH, "transformers.modeling_utils")
            entry = run.step(
                "inspection",
                key(case, source.identity()),
                _inspect,
                source,
                case,
                first_stage="load",
                imports=imports,
            )
            inspection = Inspection.from_json(entry.facts)
        filled = replace(case, **{name: getattr(inspection.case, name) for name in ("task", *SHAPE_FIELDS)})
        if inspection.footprint:
            inspection.footprint.require_fit(filled, run.memory_bytes)
        inspections[filled] = inspection
    if first.seq_len and not any(case.seq_len or case.prompt_len for case in inspections):
        log.warning("--seq-len is ignored, since this model takes no text")
    source.fetch_weights(first)
    return [
        Model(
            source,
            case,
            key(case, inspection.fingerprint or source.identity()),
            (*TORCH, *inspection.imports),
        )
        for case, inspection in inspections.items()
    ]


def build_from_model(run: Run, model: Model) -> Build:
    golden = run.step("golden", model.key, _golden, model, first_stage="load", imports=model.imports)
    return Build(
        model.case,
        golden.folder,
        golden.digest,
        run.step,
        run.threads,
        model,
        weight_bytes=golden.facts["weight_bytes"],
        notes=tuple(golden.facts["notes"]),
        tuning=read_tuning(tuning_file(run, model)) if model.case.recipe == "tuned" else None,
        ignores_tuning=run.settings.ignore_tune,
    )


def tuning_file(run: Run, model: Model) -> Path:
    """One for each model, shape, CPU and compiler. It outlasts upgrades of the other packages."""
    key = {
        "model": {name: value for name, value in model.key.items() if name != "versions"},
        "given": [model.case.iree_flags, model.case.disabled_rewrites],
        "cpu": [cpu.cpu_name(), cpu.host_features()],
        "compiler": versions(COMPILER_PACKAGE),
    }
    return run.cache.root / TUNINGS_FOLDER / f"{hash_value(key)}.json"


def build_from_artifact(run: Run, cases: list[Case]) -> Build:
    """An Artifact keeps its Program and its Golden, so only the compiler's flags are open to choice."""
    folder = Path(cases[0].model).expanduser()
    fixed = ("task", "num_labels", "revision", "weights", "layers", *SHAPE_FIELDS, "inputs", "disabled_rewrites")
    manifest = open_intact(folder)
    refuse_options(
        cases[0],
        fixed + (("recipe",) if manifest.recipe != "stock" else ()),
        "an Artifact, whose Program is fixed",
    )
    case = replace(manifest.case, model=cases[0].model, recipe=manifest.recipe, iree_flags=cases[0].iree_flags)
    return Build(case, folder / GOLDEN_FOLDER, hash_value(manifest.files), run.step, run.threads, artifact=folder)


def open_intact(folder: Path) -> Manifest:
    manifest = Manifest.open(folder)
    manifest.require_files(folder, list(manifest.files), compare_hashes=True)
    return manifest


def _inspect(folder: Path, source: Source, case: Case) -> dict[str, Any]:
    return source.inspect(case).to_json()


def _golden(folder: Path, model: Model) -> dict[str, Any]:
    from sharkbench.measure.reference import build_golden
    from sharkbench.models.workload import Workload

    workload = model.load()
    notes = workload.notes
    with stage("check"):
        if isinstance(workload, Workload):
            notes = notes + build_golden(folder, workload)
        else:
            from sharkbench.measure.generation_reference import build_generation_golden

            build_generation_golden(folder, workload)
    return {"notes": notes, "weight_bytes": sum(tensor.nbytes for tensor in workload.tensors().values())}
