"""Collects ONNX's node tests. That takes seconds, so they are kept in one archive."""

import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from sharkbench.sources.onnx.node_tests import ARCHIVE, LEFT_OUT
from sharkbench.sources.onnx.random_ops import RANDOM_OPS

NOT_NUMBERS = "Its inputs or outputs are not tensors of numpy's own numeric types."
RANDOM = "Its results are random."


def collected() -> dict[str, Any]:
    """Without the twins in which an op is replaced by its function body."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return {each.name.removeprefix("test_"): each for each in cases if "_expanded" not in each.name}


def write_archive(folder: Path) -> None:
    with zipfile.ZipFile(folder / ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, case in collected().items():
            inputs, outputs = ([_as_array(each) for each in side] for side in case.data_sets[0])
            if reason := _reason_to_leave_out(case.model, inputs, outputs):
                archive.writestr(zipfile.ZipInfo(f"{name}/{LEFT_OUT}"), reason)
                continue
            np.savez(arrays := io.BytesIO(), *inputs, *outputs)
            archive.writestr(zipfile.ZipInfo(f"{name}/model.onnx"), case.model.SerializeToString())
            archive.writestr(zipfile.ZipInfo(f"{name}/arrays.npz"), arrays.getvalue())


def _as_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _reason_to_leave_out(model: Any, inputs: list[Any], outputs: list[Any]) -> str | None:
    types = [getattr(each, "dtype", None) for each in (*inputs, *outputs)]
    if not all(each is not None and each.kind in "biufc" and each.type.__module__ == "numpy" for each in types):
        return NOT_NUMBERS
    ops = {node.op_type for node in model.graph.node}
    drops = "Dropout" in ops and len(inputs) == 3 and all(inputs[1:])
    return RANDOM if drops or ops & set(RANDOM_OPS) else None
