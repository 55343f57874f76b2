"""Rounds a model's weights to a few bits, once, for both its Golden and its Program."""

from pathlib import Path
from typing import Any

from sharkbench.builds.build import Model, RoundedWeights, Step
from sharkbench.core.precision import PRECISIONS
from sharkbench.errors.stages import stage
from sharkbench.files import hash_file
from sharkbench.processing.context import context_in_scratch
from sharkbench.scenarios import scenario_of

# Beside the matrices: the answers of the model as it was, from which every engine's loss is measured.
REFERENCE_FOLDER = "reference"


def calibration_key(model: Model) -> list[Any]:
    return [model.calibration.digest, {name: hash_file(path) for name, path in model.processor_files().items()}]


def rounded_weights(step: Step, model: Model) -> RoundedWeights | None:
    if not PRECISIONS[model.case.precision].changes_model:
        return None
    key = {**model.key, "precision": model.case.precision, "calibration": calibration_key(model)}
    return RoundedWeights(step("quantised", key, _quantise, model, first_stage="load", imports=model.imports), _restore)


def _quantise(folder: Path, model: Model) -> dict[str, Any]:
    from sharkbench.quantisation.files import save_matrices
    from sharkbench.quantisation.matrices import quantise_matrices

    case, scenario = model.case, scenario_of(model.case)
    with model.opened() as workload:
        weights, processing = workload.tensors(), getattr(workload, "processing", {})
        with stage("check"), context_in_scratch(model.processor_files(), case.task, processing) as context:
            (folder / REFERENCE_FOLDER).mkdir()
            scenario.write_reference(folder / REFERENCE_FOLDER, workload, context, case.weights != "random")
            passes = scenario.sensitivity_passes(workload, model.calibration.items, context)
        with stage("lower"):
            save_matrices(folder, matrices := quantise_matrices(weights, passes, PRECISIONS[case.precision].weights))
    share = sum(weights[name].numel() for name in matrices) / max(sum(each.numel() for each in weights.values()), 1)
    advice = "Only the matrices of linear layers and tables are, if their rows are a multiple of 32 long."
    return {"notes": [f"{share:.0%} of the weights are quantised. {advice}"] * (share < 0.9)}


def _restore(folder: Path, workload: Any) -> Any:
    from sharkbench.quantisation.files import restore_matrices

    return restore_matrices(folder, workload.tensors())
