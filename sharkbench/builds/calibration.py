"""Calibrates a loaded model for its Case's precision."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sharkbench.builds.build import Model
from sharkbench.core.case import Case
from sharkbench.core.precision import PRECISIONS
from sharkbench.processing.context import context_in_scratch
from sharkbench.scenarios import scenario_of

if TYPE_CHECKING:
    from sharkbench.workloads.calibration import Layer


def is_calibrated(case: Case) -> bool:
    """In int8, other recipes leave activations in floats, and test IREE as it is."""
    precision = PRECISIONS[case.precision]
    return precision.changes_model or (precision.is_quantised and case.recipe == "tuned")


def calibrated(model: Model, workload: Any, recipe: str) -> "dict[int, Layer]":
    from sharkbench.workloads.calibration import calibrate

    if model.rounded or not is_calibrated(replace(model.case, recipe=recipe)):
        return {}
    processing = getattr(workload, "processing", {})
    with context_in_scratch(model.processor_files(), model.case.task, processing) as context:
        passes = scenario_of(model.case).calibration_passes(workload, model.calibration.items, context)
    return calibrate(passes, workload.tensors().values(), PRECISIONS[model.case.precision].weights)
