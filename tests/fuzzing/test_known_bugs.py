"""The suite `iree-bugs`. All of it runs with: tools/test tank --suite iree-bugs"""

import pytest

from sharkbench.catalog import TANK, open_catalog
from sharkbench.suite.night import Request
from sharkbench.suite.plan import make_plan
from tests.nights import build_folder, invoke_for_json


def test_each_file_is_a_case_with_one_cause():
    planned, causes = make_plan(Request(suite="iree-bugs")).chosen, open_catalog().expected_failures
    assert len(planned) == len(list(TANK.glob("iree_bugs/*.mlir"))) > 40
    assert all(sum(cause.covers(each.names, each.case) for cause in causes) == 1 for each in planned)


@pytest.mark.slow
def test_a_build_that_mends_one_passes_it_unexpectedly(tmp_path):
    mended = {"*torch.aten.log10*": 'text=$(printf %s "$text" | sed s/torch.aten.log10/torch.aten.log/)'}
    names = ("log10.mlir", "conv_one_window.mlir")
    chosen = (each.case.id for each in make_plan(Request(suite="iree-bugs")).chosen if each.label in names)
    options = [f"--case={each}" for each in chosen] + ["--iree", build_folder(tmp_path / "build", mended)]
    found = invoke_for_json(tmp_path, "nightly", "--suite", "iree-bugs", "--status-only", *options, status=0)
    assert sorted(each["status"] for each in found["results"]) == ["compiled", "failed"]
    assert "unexpected pass: log10.mlir" in found["said"] and "failed at compile, expected" in found["said"]
