import shutil
from functools import partial

import pytest
import torch

from tests.nights import build_folder, invoke_for_json
from tests.support import build_artifact, workload

WIDTHS = (11, 12, 13, 14, 15)
SUITES = {"one": 1, "two": 2, "three": 3, "all": 5}
CRASH = {12: "kill -SEGV $$"}


@pytest.fixture(autouse=True)
def history_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_HISTORY", str(tmp_path / "history"))
    return tmp_path / "history"


@pytest.fixture(scope="session")
def catalog(tmp_path_factory):
    """Its models are Artifacts, so that a night of them imports no PyTorch. Each is known by its width."""
    folder = tmp_path_factory.mktemp("catalog")
    for width in WIDTHS:
        load = workload(torch.nn.Linear(5, width), (torch.randn(2, 5),))
        build_artifact(load, folder, "stock").rename(folder / f"m{width}")
    models = [f"m{width}" for width in WIDTHS]
    (folder / "suites.toml").write_text(
        "".join(f"[suites.{name}]\nmodels = {models[:count]}\n" for name, count in SUITES.items())
    )
    return folder


def run_suite(catalog, folder, suite, *options, status=0, command=("nightly",), **environment):
    """Gives the Results by model, or the error of a bad request."""
    arguments = (*command, "--suite", suite, "--catalog", catalog, *options)
    found = invoke_for_json(folder, *arguments, status=status, **environment)
    return found if status == 2 else {each["model"][-3:]: each for each in found["results"]}


@pytest.fixture
def nightly(catalog, tmp_path):
    return partial(run_suite, catalog, tmp_path)


@pytest.fixture(scope="session")
def first_night(catalog, tmp_path_factory):
    """One real run of the suite `two`, in which m11 takes 100 ms and m12 crashes the compiler.

    Its build folder and its cache are gone, so only the history has what a later race needs.
    """
    folder = tmp_path_factory.mktemp("first-night")
    options = ("--iree", build_folder(folder / "build", CRASH, call_ms=100), "--machine", "ours")
    places = {"SHARKBENCH_HISTORY": folder / "history", "SHARKBENCH_CACHE": folder / "cache"}
    results = run_suite(catalog, folder, "two", *options, status=1, **places)
    for gone in ("build", "cache"):
        shutil.rmtree(folder / gone)
    return folder / "history", results


@pytest.fixture
def first(first_night, history_folder, tmp_path, monkeypatch):
    """The Results of `first_night`. The test goes on from a copy of its history, with an empty cache."""
    shutil.copytree(first_night[0], history_folder)
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "cache"))
    return first_night[1]
