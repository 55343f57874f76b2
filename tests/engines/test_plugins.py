"""Another package's engine, with an option and a limit of its own."""

import sys

import pytest

import sharkbench
from tests.support import run_cli, write_model

ENGINE = """
from functools import partial
from sharkbench.core.limits import EngineOption, limit
from sharkbench.engines.base import Engine, Variant
from sharkbench.engines.pytorch import Setup, caller, described

def load(model, scale, prepared, threads):
    call = caller(Setup(model), prepared, threads)
    return lambda *arguments: {name: array * scale for name, array in call(*arguments).items()}

def variants(build):
    scale = int(build.case.options_of("scaled").get("by", 1))
    return [[Variant("only", partial(described, build, partial(load, build.model, scale), {"by": scale}))]]

OPTIONS, LIMITS = {"by": EngineOption(("1", "2"), "the factor")}, (limit("Not in 16 bits.", precision="fp16"),)
ENGINE = Engine(("torch",), {"forward": variants}, OPTIONS, LIMITS)
"""


def install(source, tmp_path, monkeypatch):
    (tmp_path / "scaled_engine.py").write_text(source)
    (about := tmp_path / "scaled_engine-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: scaled-engine\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[sharkbench.engines]\nscaled = scaled_engine:ENGINE\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.delitem(sys.modules, "scaled_engine", raising=False)


@pytest.mark.parametrize(("source", "cause"), [("ENGINE = 1", "no instance of"), ("import absent", "be imported")])
def test_a_broken_one_is_named(tmp_path, monkeypatch, source, cause):
    install(source, tmp_path, monkeypatch)
    with pytest.raises(sharkbench.RequestError, match=f"scaled_engine:ENGINE.*{cause}"):
        sharkbench.compile_and_bench("a/b", engines="scaled")


def test_it_runs_with_its_option_and_is_held_to_its_limits(tmp_path, monkeypatch):
    install(ENGINE, tmp_path, monkeypatch)
    model, options = (
        write_model(tmp_path, "return self.layer(x)"),
        {"engines": "scaled", "processes": 1, "iterations": 2},
    )
    for by, status in ((1, "ok"), (2, "wrong")):
        (result,) = sharkbench.compile_and_bench(model, engine_options={"scaled.by": by}, **options)
        assert (result.status, result.details["by"]) == (status, by)
    with pytest.raises(sharkbench.RequestError, match="Not in 16 bits"):
        sharkbench.compile_and_bench(model, precision="fp16", **options)
    with pytest.raises(sharkbench.RequestError, match="cannot run generation"):
        sharkbench.compile_and_bench("a/b", task="summarization", **options)
    assert "| scaled.by | 1, 2 | 1 | the factor |" in run_cli("doctor", "--support").stdout
