"""The small checkpoints in models.toml, on every engine. It downloads about 4 GB: tools/test tank/test_models.py"""

import tomllib
from pathlib import Path

import pytest

import sharkbench

CATALOG = tomllib.loads(Path(__file__).with_name("models.toml").read_text())["models"]
LARGE = tomllib.loads(Path(__file__).with_name("suites.toml").read_text())["llm"]["models"]
MODELS = [model for model in CATALOG if model["id"] not in LARGE]
SHAPES = {"default": {}, "batch3-length77": {"batch_size": 3, "seq_len": 77}}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["id"])
def test_passes_on_every_engine(model, shape):
    results = sharkbench.compile_and_bench(model["id"], processes=1, iterations=2, **SHAPES[shape])
    assert [(result.engine, result.status, result.error) for result in results] == [
        (engine, "ok", None) for engine in ("iree", "torch", "ort")
    ]
    assert results[0].recipe == "tuned"
    assert results[0].case.task == model["task"]
