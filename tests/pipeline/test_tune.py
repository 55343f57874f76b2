"""Candidates are really built and checked. Where a verdict is tested, the ratios are given, so that no speed is."""

import json
import shutil

import pytest

import sharkbench
from sharkbench.compiler.compilation import IN_ORDER, Compilation
from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.core.case import Case
from sharkbench.core.recipe import REWRITES, Tuning
from sharkbench.core.result import Speedup
from sharkbench.machine import cpu
from sharkbench.request.settings import Settings
from sharkbench.toolchains.compiler import installed_toolchain
from sharkbench.tuning import search as tune
from sharkbench.tuning import space as search_space
from tests.support import run_cli

FASTER = Tuning(("fuse_attention",), {"unroll": 2})


@pytest.fixture(autouse=True)
def nothing_stays_stored(cache):
    yield
    shutil.rmtree(cache / "tunings", ignore_errors=True)


def search(monkeypatch, folder, candidates, ratios):
    remaining = iter(ratios)
    monkeypatch.setattr(tune, "changes", lambda *_: list(candidates))
    monkeypatch.setattr(tune._Searcher, "_speedup", lambda *_: next(remaining))
    return tune.tune(Case(str(folder), seq_len=7), Settings(), 3600)


@pytest.mark.slow
def test_a_winner_is_checked_stored_and_used_on_this_cpu_alone(monkeypatch, tmp_path, bert_folder, caplog):
    # With three lanes, a sum across the lanes comes out wrong.
    candidates = [Tuning(schedule={"lanes": 3}), Tuning(flags=("--no-such-flag",)), Tuning(("fold_scale",)), FASTER]
    found = search(monkeypatch, bert_folder, candidates, [Speedup(1.3, 0.5, 3), Speedup(1.2, 1.1, 1.3)])
    assert [each.outcome.split()[0] for each in found.attempts] == ["wrong", "failed", "the", "kept"]
    assert (found.best, found.is_stored) == (FASTER, True)

    def is_used(**options):
        manifest = json.loads(
            (sharkbench.compile(bert_folder, tmp_path, seq_len=7, **options) / "manifest.json").read_text()
        )
        return manifest["schedule"]["unroll"] == 2 and "fuse_attention" not in manifest["rewrites"]

    assert is_used()
    assert not is_used(ignore_tune=True)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(cpu, "cpu_name", lambda: "another CPU")
        assert not is_used()
    found.file.write_text("{")
    assert not is_used()
    assert "run tune again" in caplog.text


@pytest.mark.slow
def test_a_gain_within_the_noise_is_not_stored(monkeypatch, bert_folder):
    found = search(monkeypatch, bert_folder, [FASTER], [Speedup(1.3, 0.5, 3), Speedup(1.2, 0.99, 1.45)])
    assert (found.best, found.is_stored, found.file) == (FASTER, False, None)


def test_a_slowdown_or_a_trifle_does_not_beat_noise():
    assert not any(
        map(tune.beats_noise, [Speedup(0.8, 0.7, 0.9), Speedup(1.004, 1.002, 1.006), Speedup(2, None, None)])
    )


@pytest.mark.slow
def test_the_budget_ends_the_search(tmp_path, bert_folder):
    done = run_cli("tune", bert_folder, "--seq-len", 7, "--budget", 1, "--json", tmp_path / "out.json")
    assert (done.returncode, "Raise --budget" in done.stdout, "nothing was stored" in done.stdout) == (0, True, True)
    assert json.loads((tmp_path / "out.json").read_text())["search"]["attempts"] == []


@pytest.mark.slow
def test_a_real_race_gives_a_ratio(monkeypatch, bert_folder):
    monkeypatch.setattr(tune, "changes", lambda *_: [FASTER])
    monkeypatch.setattr(tune, "FINAL_SETS", 2)
    (attempt,) = tune.tune(Case(str(bert_folder), seq_len=7), Settings(), 3600).attempts
    assert attempt.outcome == ("kept" if attempt.ratio >= tune.MIN_GAIN else "dropped")


def test_the_search_space_names_real_rewrites_and_flags():
    assert set(search_space.DOUBTFUL_REWRITES) <= set(REWRITES)
    resolve_target(installed_toolchain(), compile_flags("tuned", (), search_space.FLAGS))


def test_no_tuning_replaces_a_flag_that_the_program_needs():
    toolchain = installed_toolchain()
    target = resolve_target(toolchain, compile_flags("tuned", ()))
    flags = Compilation(Case("model"), "tuned", toolchain, target, Tuning(flags=search_space.FLAGS), (IN_ORDER,)).flags
    assert [flag for flag in flags if "partitioning-favor" in flag] == [IN_ORDER]
    assert "--iree-llvmcpu-loop-unrolling=true" in flags
