"""The suite `models` on every engine. It downloads about 15 GB: tools/test tank/test_models.py -rs"""

import pytest

import sharkbench
from sharkbench.catalog import open_catalog
from sharkbench.errors import Unavailable

CATALOG = open_catalog()
SHAPES = {"default": {}, "batch3-length77": {"batch_size": 3, "seq_len": 77}}
SIZED = {"wav2vec2-base-960h": {"seq_len": 77_000}, "detr-resnet-50": {"height": 477, "width": 377}}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", CATALOG.members("models", list))
def test_passes_on_every_engine(model, shape):
    options = SHAPES[shape] | (SIZED.get(model, {}) if SHAPES[shape] else {})
    try:
        results = sharkbench.compile_and_bench(model, processes=1, iterations=2, **options)
    except Unavailable as error:
        pytest.skip(str(error))
    assert [(result.engine, result.status, result.error) for result in results] == [
        (engine, "ok", None) for engine in ("iree", "torch", "ort")
    ]
    assert results[0].recipe == "tuned"
    assert results[0].case.task == CATALOG.find(model).task
