from types import SimpleNamespace

import pytest

from sharkbench.suite.history.database import open_history
from tests.browser import chromium
from tests.nights import invoke
from tests.report import histories


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    """Fills a history, and writes its site."""

    def report(fill, *arguments):
        folder = tmp_path_factory.mktemp("report")
        with open_history(folder / "history") as history:
            nights = fill(history, *arguments)
        said = invoke("report", "-o", folder / "site", SHARKBENCH_HISTORY=folder / "history").stdout
        return SimpleNamespace(site=folder / "site", history=folder / "history", nights=nights, said=said)

    return report


@pytest.fixture(scope="session")
def troubled(reported):
    return reported(histories.troubled)


@pytest.fixture(scope="session")
def variants(reported):
    return reported(histories.variants)
