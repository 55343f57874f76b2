"""Later nights against `first_night`. The made-up time is in the runtime, so only a kept one can give the old."""

import shutil

import pytest

from sharkbench.suite.history.database import open_history
from sharkbench.suite.history.exchange import export_nights, import_nights
from tests.nights import build_folder, invoke
from tests.suite.conftest import CRASH


@pytest.fixture
def night(nightly, first, tmp_path):
    """Gives the Result of m11. The crash of m12 is expected, so the exit status is m11's."""

    def run(call_ms, *options, status=0):
        build = build_folder(tmp_path / "build", CRASH, call_ms=call_ms)
        expecting = ("--expectations", tmp_path / "expected.toml", "--update-expectations")
        arguments = ("--iree", build, "--machine", "ours", "--iterations", 1, *expecting, *options)
        return nightly("two", *arguments, status=status)["m11"]

    return run


@pytest.mark.slow
def test_the_baseline_races_on_its_own_runtime_after_its_build_folder_is_gone(night, first):
    assert first["m11"]["race"] is None
    assert night(100)["race"]["verdict"] == "same"
    assert night(104)["race"]["verdict"] == "equal"
    slow = night(108, status=1)
    assert (slow["race"]["verdict"], slow["race"]["baseline"]) == ("slower", first["m11"]["run"])
    assert slow["speedup"]["baseline"]["ratio"] == pytest.approx(100 / 108)
    assert night(108, "--baseline", "latest")["race"]["verdict"] == "same"
    invoke("history", "accept", slow["run"][-6:])
    assert night(108)["race"]["verdict"] == "same"
    assert "slower" in invoke("compare", first["m11"]["run"], "latest", "--iterations", 1, status=1).stdout


def test_a_lost_baseline_is_red_until_it_is_restored_or_another_is_accepted(night, first, tmp_path):
    with open_history() as history:
        export_nights(history, history.nights(), tmp_path / "backup.zip", with_artifacts=True)
        shutil.rmtree(history.blobs.folder)
    for options in ((), ("--accept",)):
        lost = night(200, *options, status=1)
        assert (lost["race"]["baseline"], lost["findings"][0]["kind"]) == (first["m11"]["run"], "not raced")
    assert night(200)["race"]["verdict"] == "same"

    with open_history(tmp_path / "other") as other:
        for with_artifacts in (False, True):
            ((run, _),) = import_nights(other, tmp_path / "backup.zip", with_artifacts)
            outcome = other.outcomes(run)[first["m11"]["case_id"]]
            assert bool(outcome.artifact) == with_artifacts
        assert all(other.blobs.has(digest) for digest, _ in outcome.artifact.values())


@pytest.mark.parametrize("bindings", [True, False])
@pytest.mark.slow
def test_two_toolchains_are_really_raced(nightly, tmp_path, history_folder, bindings):
    build = build_folder(tmp_path / "build", bindings=bindings, flags="--iree-llvmcpu-debug-symbols=false")
    quick = ("--processes", 2, "--iterations", 2, "--min-change", 1000, "-o", tmp_path / "site")
    (result,) = nightly("one", *quick, command=("compare", "installed", build)).values()
    assert (result["status"], result["race"]["verdict"]) == ("ok", "equal")
    race = result["race"]
    # Noise in two calls can start a second race, however large the change that counts.
    sets = 2 + len(race["second"])
    assert [len(each["samples"]) for each in (result["latency_ms"], race["baseline_ms"])] == [sets, sets]
    assert ("iree-benchmark-module" in race["note"]) != bindings
    assert (tmp_path / "site/speed.html").exists()
    assert not history_folder.exists()
