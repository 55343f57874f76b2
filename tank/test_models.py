"""The small checkpoints in models.toml, on every engine. It downloads about 4 GB: tools/test tank/test_models.py"""

import tomllib
from pathlib import Path

import pytest

import sharkbench

CATALOG = tomllib.loads(Path(__file__).with_name("models.toml").read_text())["models"]
LARGE = tomllib.loads(Path(__file__).with_name("suites.toml").read_text())["llm"]["models"]
TASKS = tomllib.loads(Path(__file__).with_name("speed.toml").read_text())["tasks"]
# Those that have been run only with random weights.
UNTRAINED = [task["model"].rpartition("/")[2] for task in TASKS if task.get("weights") == "random"]
MODELS = [model for model in CATALOG if model["id"] not in LARGE and model["id"].rpartition("/")[2] not in UNTRAINED]
SHAPES = {"default": {}, "batch3-length77": {"batch_size": 3, "seq_len": 77}}
SIZED = {"facebook/wav2vec2-base-960h": {"seq_len": 77_000}, "facebook/detr-resnet-50": {"height": 477, "width": 377}}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["id"])
def test_passes_on_every_engine(model, shape):
    options = SHAPES[shape] | (SIZED.get(model["id"], {}) if SHAPES[shape] else {})
    results = sharkbench.compile_and_bench(model["id"], processes=1, iterations=2, **options)
    assert [(result.engine, result.status, result.error) for result in results] == [
        (engine, "ok", None) for engine in ("iree", "torch", "ort")
    ]
    assert results[0].recipe == "tuned"
    assert results[0].case.task == model["task"]
