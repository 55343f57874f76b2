"""Gets one engine ready for a Case: prepares its variants, checks them, and picks the best."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sharkbench.builds.build import NEEDS_WHOLE_MODEL, Build, StoredArtifact
from sharkbench.builds.quantised import REFERENCE_FOLDER
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.precision import PRECISIONS, TF32
from sharkbench.core.program import float64_notes
from sharkbench.core.result import Result, Status
from sharkbench.engines.base import Engine, Prepared, Variant
from sharkbench.errors import MODEL_STAGES, RequestError, StageError, Unavailable
from sharkbench.machine import cpu
from sharkbench.machine.gpu import used_and_free
from sharkbench.measure import statistics
from sharkbench.measure.race import RacePlan, Timing, plan_rounds, race
from sharkbench.pipeline.run import Run
from sharkbench.pipeline.runner import CheckRun, EngineProcess
from sharkbench.scenarios import scenario_of

CHOICE_SET_SECONDS = 1.5
# The share of free memory that runners may fill together.
MEMORY_SHARE = 0.9
NO_BASELINES = "The tank does not hold the PyTorch model. Store it with: sharkbench tank build MODEL --with-baselines"
NO_ANSWERS = "It has no expected outputs, so it was not run."
log = logging.getLogger(__name__)


@dataclass
class Candidate:
    """An engine's Result so far. It has a `process` and a `checked` if it passed the check.

    `error` is why it failed. `preferred` is the Case's own recipe, where that failed and another stood in.
    `artifact` and `miss` are for its reproducer: the `artifact` is known even if it failed the check.
    """

    result: Result
    folder: Path | None = None
    process: EngineProcess | None = None
    checked: CheckRun | None = None
    build: Build | None = None
    error: StageError | None = None
    preferred: "Candidate | None" = None
    artifact: Path | None = None
    miss: Miss | None = None
    wrong_outputs: frozenset[str] = frozenset()

    @property
    def log(self) -> str:
        return self.error.log if self.error else ""


def new_result(
    run: Run, case: Case, engine: str, status: Status, stage: str | None = None, error: str | None = None
) -> Result:
    """An engine that got nowhere has used no device."""
    device = cpu.cpu_name() if case.target == "cpu" else f"none, for {case.target}"
    return Result(case, engine, status, run.threads, device, stage=stage, error=error)


def failed(run: Run, case: Case, engine: str, error: StageError) -> Candidate:
    return Candidate(new_result(run, case, engine, "failed").failing(error), error=error)


def refused(run: Run, case: Case, error: RequestError) -> Result:
    """For one Case of many, where the others go on."""
    if isinstance(error, Unavailable):
        return new_result(run, case, "iree", "skipped", "load", str(error))
    return failed(run, case, "iree", StageError("load", str(error), kind=error.kind)).result


def qualify(run: Run, build: Build, name: str, engine: Engine) -> Candidate:
    if engine.needs_model and not build.has_model:
        reason = "An Artifact does not hold the PyTorch model. Give the model itself to compare engines."
        reason = reason if isinstance(build.origin, StoredArtifact) and not build.origin.entry else NO_BASELINES
        if source := build.program_source:
            reason = f"Only IREE runs {source.name}. Give a PyTorch model or an ONNX file to compare engines."
        return Candidate(new_result(run, build.case, name, "skipped", "load", reason))
    if engine.needs_model and build.model.is_streamed:
        return Candidate(new_result(run, build.case, name, "skipped", "load", NEEDS_WHOLE_MODEL))
    tried: dict[str, Candidate] = {}
    variants = engine.variants[scenario_of(build.case).name]
    try:
        tiers = variants(build if engine.has_low_bits else _in_common_precision(build))
    except Unavailable as error:
        return Candidate(new_result(run, build.case, name, "skipped", "load", str(error)))
    while tiers:
        retries: list[Variant] = []
        for each in tiers.pop(0):
            # All variants load and capture the model alike, so after a failure there the others are not tried.
            if not any(earlier.result.stage in MODEL_STAGES for earlier in tried.values()):
                tried[each.name] = _try(run, build, name, each)
                retries += filter(None, [each.retry(tried[each.name].result)])
        tiers[:0] = [retries] * bool(retries)
        if usable := {variant: each for variant, each in tried.items() if not each.result.is_failure}:
            variant = _fastest(run, build, name, usable) if len(usable) > 1 else next(iter(usable))
            chosen = usable[variant]
            chosen.result.notes += [
                f"Uses {variant}, because {_why_not(*item)}" for item in tried.items() if item[0] not in usable
            ]
            if chosen.result.recipe != build.case.recipe:
                chosen.preferred = tried.get(build.case.recipe)
            break
    else:
        chosen, *_ = tried.values()
        others = [item for item in tried.items() if item[1].result.error != chosen.result.error]
        chosen.result.notes += [f"Also, {_why_not(*item)}" for item in others]
    chosen.result.notes[:0] = build.notes
    if build.program_source and build.case.private_values:  # A reproducer's may be, though none were asked for.
        chosen.result.details["has_private_inputs"] = True
    if name == "iree" and run.toolchain:
        chosen.result.details["iree"] = run.settings.iree
    if name == "iree" and run.settings.calibration and "calibration" in chosen.result.details:
        chosen.result.details["calibration"] = chosen.result.details["calibration"] | {"file": run.settings.calibration}
    return replace(chosen, build=build)


def _in_common_precision(build: Build) -> Build:
    if not (precision := PRECISIONS[build.case.precision]).changes_model:
        return build
    case = replace(build.case, precision=precision.nearest_common.name)
    return replace(build, case=case, origin=replace(build.model, case=case, rounded=None))


def examine(
    run: Run, case: Case, name: str, prepared: Prepared, golden: Path, reference: Path | None = None
) -> Candidate:
    """Checks prepared files against the Golden, where this machine can run them. A `reference` gives their loss."""
    result = replace(
        new_result(run, case, name, "ok"),
        device=str(prepared.device or cpu.cpu_name()),
        on_target=bool(prepared.device or prepared.obstacle) or case.backend == "cpu",
        software_device=bool(prepared.device and prepared.device.is_software),
        precision=prepared.saved_precision or prepared.precision,
        tf32=prepared.tf32,
        recipe=prepared.recipe,
        toolchain=prepared.toolchain,
        weight_types=list(prepared.weight_types),
        details=dict(prepared.details),
        notes=list(prepared.notes),
        size_mb=prepared.size / 1e6 if prepared.size is not None else None,
        compile_s=sum(entry.seconds for entry in prepared.entries) if prepared.entries else None,
        cached=all(entry.cached for entry in prepared.entries) if prepared.entries else None,
    )
    if Golden.open(golden).is_empty:
        return Candidate(replace(result, status="compiled", stage="check", error=NO_ANSWERS), prepared.folder)
    if prepared.obstacle:
        absent = f"absent, for {prepared.details.get('architecture')}"
        return Candidate(
            replace(result, status="compiled", stage="run", error=prepared.obstacle, device=absent), prepared.folder
        )
    process = EngineProcess(run.pool, prepared, run.threads, golden)
    log.info("  check")
    try:
        with run.using_cpu():
            checked = process.check(reference)
    except StageError as error:
        return Candidate(result.failing(error), error=error, artifact=prepared.folder)
    result.check, result.quantisation_loss = checked.verdict.check, checked.loss
    result.device_memory_mb = checked.device_memory and checked.device_memory / 1e6
    if (step := result.check.first_difference) is not None and not checked.verdict.fault:
        result.notes.append(
            f"Running freely, it leaves the reference's tokens at step {step}, after a near tie, which is no fault."
        )
    if checked.verdict.doubt and not checked.verdict.fault:
        result.notes.append(checked.verdict.doubt)
    if checked.verdict.fault:
        if name == "iree" and prepared.folder:
            result.notes += float64_notes(prepared.folder, prepared.details["flags"])
        wrong = replace(result, status="wrong", stage="check", error=checked.verdict.fault, error_kind="compiler")
        miss, outputs = checked.verdict.miss, checked.verdict.wrong_outputs
        return Candidate(wrong, artifact=prepared.folder, miss=miss, wrong_outputs=outputs)
    return Candidate(result, prepared.folder, process, checked, artifact=prepared.folder)


def race_candidates(
    run: Run, candidates: dict[str, Candidate], sets: int, **budget: Any
) -> tuple[RacePlan, dict[str, Timing]]:
    seconds = [each.checked.call_seconds for each in candidates.values() if each.checked]
    least = scenario_of(next(iter(candidates.values())).result.case).min_calls
    plan = RacePlan(sets, plan_rounds(seconds, least=least, **budget), needs_blocks(run, candidates, {}))
    with run.using_cpu(alone=True):
        return plan, race({name: each.process for name, each in candidates.items() if each.process}, plan)


def needs_blocks(run: Run, candidates: dict[str, Candidate], copies: dict[str, int]) -> bool:
    """Whether they do not fit in memory together, if some are loaded several times."""
    checks = [each.checked for each in candidates.values() if each.checked]
    peak = sum(each.checked.peak_memory * copies.get(name, 1) for name, each in candidates.items() if each.checked)
    in_blocks = len(checks) > 1 and peak > run.memory_bytes * MEMORY_SHARE
    gpus = [
        each.process.prepared.device for each in candidates.values() if each.process and each.process.prepared.device
    ]
    if len(gpus) > 1 and (memory := used_and_free(gpus[0])):
        in_blocks |= sum(checked.device_memory or 0 for checked in checks) > memory[1] * MEMORY_SHARE
    return in_blocks


def _try(run: Run, build: Build, name: str, variant: Variant) -> Candidate:
    log.info("%s (%s)", name, variant.name)
    try:
        prepared = variant.prepare()
        own = TF32.name if prepared.tf32 else prepared.saved_precision
        ours = build.model.rounded if build.has_model else None
        if prepared.rounded or (ours and prepared.precision != build.case.precision):
            own = prepared.precision
        golden = build.golden_in(own, prepared.rounded) if own and build.golden_in else build.golden
    except StageError as error:
        candidate = failed(run, build.case, name, error)
        candidate.result.details["from_artifact"] = build.has_fixed_options
        candidate.result.recipe = variant.name if variant.name == build.case.recipe else None
        return candidate
    return examine(run, build.case, name, prepared, golden, ours.entry.folder / REFERENCE_FOLDER if ours else None)


def _fastest(run: Run, build: Build, name: str, usable: dict[str, Candidate]) -> str:
    """Chosen on samples of its own, so that luck here cannot flatter the race. The choice is kept."""

    def choose(_: Path) -> dict[str, Any]:
        log.info("  choosing between %s", " and ".join(usable))
        sets = scenario_of(build.case).choice_sets
        _plan, timings = race_candidates(run, usable, sets, iterations=None, set_seconds=CHOICE_SET_SECONDS)
        samples = {variant: timing.samples for variant, timing in timings.items() if not timing.error}
        if not samples:
            raise StageError("bench", "No variant finished.")
        first = next(iter(samples.values()))
        return {variant: statistics.speedup(own, first).ratio for variant, own in samples.items()}

    digests = {
        variant: [
            [entry.digest for entry in each.process.prepared.entries],
            [each.result.device, each.result.precision, each.result.tf32, each.result.case.shape_label],
        ]
        for variant, each in usable.items()
        if each.process
    }
    key: dict[str, Any] = {"variants": digests, "model": build.model.key, "options": build.case.options_of(name)}
    key |= {"threads": run.threads, "cpu": [cpu.cpu_name(), cpu.host_features()]}
    try:
        speeds = run.cache.get("choice", key, choose).facts
    except StageError:
        return next(iter(usable))  # The race will meet the same failure, and report it.
    for each in usable.values():
        each.result.details["relative_speeds"] = speeds
    return max(speeds, key=speeds.__getitem__)


def _why_not(variant: str, candidate: Candidate) -> str:
    result = candidate.result
    how = "gave wrong numbers" if result.status == "wrong" else f"failed at {result.stage}"
    return f"{variant} {how}: {result.error}"
