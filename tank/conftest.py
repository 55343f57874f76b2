"""`pytest tank/` runs a suite's Cases as tests. The other files here run only when they are named."""

import pytest

from sharkbench.errors import RequestError
from sharkbench.suite.expectations import open_expectations
from sharkbench.suite.night import Request
from sharkbench.suite.plan import make_plan

PLAN = pytest.StashKey()
SHARED = ("iree", "recipe", "precision", "iree_flags", "catalog", "offline")


def pytest_addoption(parser):
    add = parser.getgroup("sharkbench", "as for sharkbench nightly").addoption
    add("--suite", default="smoke")
    for name in ("--iree", "--recipe", "--precision", "--expectations"):
        add(name)
    add("--target", action="append", default=[])
    add("--catalog", action="append")
    add("--iree-flag", action="append", dest="iree_flags")
    add("--offline", action="store_true")


def pytest_ignore_collect(collection_path):
    return True if collection_path.name.startswith("test_") and collection_path.name != "test_suite.py" else None


def pytest_generate_tests(metafunc):
    if "planned" in metafunc.fixturenames:
        chosen = _plan(metafunc.config)[0].chosen
        metafunc.parametrize(
            "planned", chosen, ids=[f"{each.label}-{each.case.target}-{each.case.id}" for each in chosen]
        )


@pytest.fixture(scope="session")
def plan_and_expectations(pytestconfig):
    return _plan(pytestconfig)


def _plan(config):
    if PLAN not in config.stash:
        option = config.getoption
        try:
            options = {name: option(name) for name in SHARED}
            plan = make_plan(Request(suite=option("suite"), targets=option("target"), options=options))
            config.stash[PLAN] = plan, open_expectations(option("expectations"), plan.catalog)
        except RequestError as error:
            pytest.exit(str(error), 2)
    return config.stash[PLAN]
