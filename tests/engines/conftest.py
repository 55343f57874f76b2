import pytest

from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import Settings


@pytest.fixture(scope="module")
def run():
    with open_run(Settings()) as run:
        yield run
