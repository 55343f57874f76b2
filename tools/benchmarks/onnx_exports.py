"""Saves a model as an ONNX file in the way that its user would: by one of PyTorch's exporters, with its defaults.

.venv/bin/python tools/benchmarks/onnx_exports.py MODEL OPTIONS_JSON dynamo|torchscript DIR
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from speed_races import GRAPH_FILE, INPUTS_FILE

from sharkbench.core.signature import FORWARD
from sharkbench.pipeline import intake
from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import parse_one_shape


def save(model: str, options: dict[str, object], exporter: str, folder: Path) -> None:
    """The batch, and the length of a text, are named dynamic axes."""
    case, settings = parse_one_shape("onnx_exports.py", model, options)
    with open_run(settings) as run:
        entry = intake.open_models(run, [case], None)[0].load().entries[FORWARD]
    inputs = entry.samples()[0][0]
    axes = {name: dict(enumerate(["batch", "length"][: 1 + (each.ndim == 2)])) for name, each in inputs.items()}
    # An exporter takes a size of 1 for a fixed one.
    example = entry.boundary.tensors({name: np.concatenate([each, each]) for name, each in inputs.items()})
    dynamic = {"dynamic_shapes": (tuple(axes.values()),)} if exporter == "dynamo" else {"dynamic_axes": axes}
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        entry.boundary,
        example,
        folder / GRAPH_FILE,
        input_names=list(inputs),
        output_names=[spec.name for spec in entry.entry_point.outputs],
        dynamo=exporter == "dynamo",
        verbose=False,
        **dynamic,
    )
    np.savez(folder / INPUTS_FILE, **inputs)


if __name__ == "__main__":
    save(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
