import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sharkbench
from sharkbench.artifacts.writing import program_of
from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.core.golden import Golden
from sharkbench.core.recipe import Tuning
from sharkbench.errors import RequestError, StageError
from sharkbench.frontend.lower import lower
from sharkbench.machine import cpu
from sharkbench.toolchains.compiler import installed_toolchain
from tests import support
from tests.support import Function, build_artifact, verdict_on, workload


def tied():
    table, head = torch.nn.Embedding(4001, 64), torch.nn.Linear(64, 4001, bias=False)
    head.weight = table.weight
    module = Function(lambda m, ids: m.head(m.table(ids).tanh()), table=table, head=head)
    return workload(module, (torch.randint(4001, (2, 7)),))


@pytest.mark.parametrize("recipe", ["tuned", "stock"])
def test_tied_weights_are_stored_once(tmp_path, recipe):
    folder = build_artifact(tied(), tmp_path, recipe)
    assert verdict_on(folder).fault is None
    assert 1 <= (folder / "weights.irpa").stat().st_size / (4001 * 64 * 4) < 1.1
    assert (folder / "program.mlir").stat().st_size < 20_000


def test_the_program_can_be_recovered_exactly(tmp_path):
    load = tied()
    original, recovered = lower(load, "tuned"), program_of(build_artifact(load, tmp_path))
    assert recovered.mlir == original.mlir
    assert {name: each.tobytes() for name, each in recovered.weights.items()} == {
        name: each.tobytes() for name, each in original.weights.items()
    }


def test_all_unsupported_ops_are_listed_with_their_modules(tmp_path):
    module = Function(
        lambda m, x: (m.unknown(x), m.known(x), m.other(x), x.sin()),
        unknown=Function(lambda _, x: torch.special.bessel_j0(x)),
        known=Function(lambda _, x: F.pad(x, (-1, 2))),  # The dialect has this op, and cannot convert it.
        other=Function(lambda _, x: torch.special.bessel_j1(x)),
    )
    with pytest.raises(StageError) as caught:
        build_artifact(workload(module, (torch.rand(3),)), tmp_path, "bare")
    assert caught.value.stage == "lower"
    for listed in ("bessel_j0, in unknown (Function)", "in known (Function)", "bessel_j1, in other (Function)"):
        assert listed in caught.value.message
    assert "aten.sin" not in caught.value.message


def test_the_readme_command_works_with_irees_own_tool(bert_artifact, tmp_path):
    for child in bert_artifact.iterdir():
        (tmp_path / child.name).symlink_to(child)
    readme = (bert_artifact / "README.md").read_text()
    command = readme[readme.index("    iree-run-module") :].partition("\n\n")[0]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True, env={**os.environ, "PATH": path})
    expected = np.load(tmp_path / "golden" / "set0_output0.npy")
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, rtol=1e-4)


def test_the_manifest_holds_resolved_values(bert_artifact):
    manifest = json.loads((bert_artifact / "manifest.json").read_text())
    assert manifest["format_version"] == 2
    assert manifest["cpu"] != "host"
    assert set(manifest["cpu_features"]) <= set(cpu.host_features())
    assert "processor/vocab.txt" in manifest["files"]
    assert sys.prefix not in (bert_artifact / "program.mlir").read_text()


@pytest.mark.parametrize(
    ("triple", "name", "feature"), [("x86_64", "skylake-avx512", "avx512f"), ("aarch64", "neoverse-n1", "neon")]
)
def test_kernels_compile_for_other_cpus(tmp_path, triple, name, feature):
    flags = (f"--iree-llvmcpu-target-triple={triple}-unknown-linux-gnu", f"--iree-llvmcpu-target-cpu={name}")
    folder = build_artifact(tied(), tmp_path, flags=flags)
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["architecture"], feature in manifest["cpu_features"]) == (triple, True)
    if triple != cpu.architecture() or cpu.lacking(manifest["cpu_features"]):
        with pytest.raises(RequestError, match="sharkbench compile"):
            sharkbench.load(folder)


def test_a_mistyped_flag_is_refused_on_its_own():
    with pytest.raises(RequestError, match="--iree-no-such-flag"):
        resolve_target(installed_toolchain(), compile_flags("tuned", ("--iree-no-such-flag",)))


@pytest.mark.parametrize(("script", "message"), [("exit 0", "wrote no module"), ("kill -ABRT $$", "SIGABRT")])
def test_a_misbehaving_compiler_is_a_failed_stage(tmp_path, monkeypatch, script, message):
    real = installed_toolchain()
    fake = tmp_path / "iree-compile"
    fake.write_text(f'#!/bin/sh\ncase "$*" in *--compile-to*) exec "{real.executable}" "$@";; esac\n{script}\n')
    fake.chmod(0o755)
    monkeypatch.setattr(support, "installed_toolchain", lambda: replace(real, executable=fake))
    with pytest.raises(StageError, match=message) as caught:
        build_artifact(tied(), tmp_path)
    assert not caught.value.lasting


def test_an_artifact_of_format_1_runs_and_is_built_again(tmp_path):
    folder = Path(__file__).parents[1] / "data/artifact-format-1"
    golden = Golden.open(folder / "golden")
    assert verdict_on(support.compile_in(tmp_path, program_of(folder), golden, Tuning())).fault is None
    if cpu.architecture() == "x86_64":
        assert verdict_on(folder).fault is None
