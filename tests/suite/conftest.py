import json

import pytest
import torch

from tests.support import build_artifact, run_cli, workload

WIDTHS = (11, 12, 13, 14, 15)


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
        "".join(
            f"[suites.{name}]\nmodels = {models[:count]}\n" for name, count in {"one": 1, "two": 2, "all": 5}.items()
        )
    )
    return folder


@pytest.fixture
def nightly(catalog, tmp_path):
    def run(suite, *options, status=0, command=("nightly",)):
        done = run_cli(*command, "--suite", suite, "--catalog", catalog, "--json", tmp_path / "night.json", *options)
        assert done.returncode == status, done.stdout + done.stderr
        if status == 2:
            return done.stderr
        return {each["model"][-3:]: each for each in json.loads((tmp_path / "night.json").read_text())["results"]}

    return run
