"""The suite `llm`. A model that cannot be downloaded, or does not fit in memory, is skipped with the reason.

It takes hours a model: tools/test tank/test_llm.py -s -rs -k "random and qwen3"
"""

import pytest

import sharkbench
from sharkbench.catalog import open_catalog
from sharkbench.errors import Unavailable
from sharkbench.report.terminal import print_results

CATALOG = open_catalog()


@pytest.mark.parametrize("weights", ["pretrained", "random"])
@pytest.mark.parametrize("model", CATALOG.members("llm", list))
def test_llm(model, weights):
    try:
        results = sharkbench.compile_and_bench(model, weights=weights, **CATALOG.suite("llm").options)
    except sharkbench.RequestError as error:
        lacks_download = isinstance(error, Unavailable) and weights == "pretrained" and "pip install" not in str(error)
        if not (lacks_download or "GB of memory" in str(error)):
            raise
        pytest.skip(str(error))
    print_results(results)
    assert [(result.outcome, result.error) for result in results] == [("ok", None)] * len(results)
