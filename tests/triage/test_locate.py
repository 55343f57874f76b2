from dataclasses import replace

import pytest
import torch

from sharkbench.artifacts.writing import program_of
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.scenarios import replay_of
from sharkbench.triage.editing import Editor
from sharkbench.triage.layers import Value, first_wrong
from sharkbench.triage.values.evaluation import fault_of
from sharkbench.triage.values.reading import read_program
from tests.faults import faulty_compiler, planted
from tests.support import Function, compile_in, golden_of, load_model, scenario_for, workload
from tests.triage.conftest import write_net

BAD_REWRITE = """
from sharkbench.frontend import rewrites
from sharkbench.frontend.named_ops import LAYER_NORM
fuse = getattr(rewrites.BY_NAME["fuse_layer_norm"], "original", rewrites.BY_NAME["fuse_layer_norm"])

def with_a_wrong_epsilon(graph):
    count = fuse(graph)
    for node in graph.nodes(LAYER_NORM):
        node.args = (*node.args[:-1], 2e-4)
    return count

with_a_wrong_epsilon.original = fuse
rewrites.BY_NAME["fuse_layer_norm"] = with_a_wrong_epsilon
"""
BAD_CAPTURE = """
class Moody(torch.nn.LayerNorm):
    def forward(self, x):
        return super().forward(x) + 1e-3 * torch.compiler.is_exporting()

torch.nn.LayerNorm = Moody
"""


def faults_in_pytorch(load, scratch, recipe, precision="fp32", step=0):
    program = lower(scenario_for(load).entry_points(load), recipe, (), precision)
    golden = golden_of(load, scratch, precision)
    read = read_program(Editor(program.mlir), program.weights, program.signature)
    misses = [Miss(number, name, step) for number, each in enumerate(golden.sets) for name in each.outputs]
    return [
        fault_of(read.run(replay.calls), replay)
        for replay in (replay_of(golden, program.signature, miss) for miss in misses)
    ]


@pytest.mark.parametrize(
    ("recipe", "precision", "options"),
    [("stock", "fp32", {}), ("tuned", "fp32", {"dynamic": True}), ("tuned", "bf16", {}), ("tuned", "int8", {})],
)
def test_pytorch_runs_a_program_as_the_model_runs(bert_folder, tmp_path, recipe, precision, options):
    assert set(faults_in_pytorch(load_model(bert_folder, tmp_path, **options), tmp_path, recipe, precision)) == {None}


def test_pytorch_runs_constants_and_ops_with_several_results(tmp_path):
    def forward(m, x):
        picked = torch.where(torch.tensor([True, False, True]), x, torch.tensor(2.5))[:, torch.tensor([2, 0])]
        return *x.max(1), *x.topk(2), picked * torch.tensor([1.5, -2]), m.pool(x[None, None]), x.long() + 3

    load = workload(Function(forward, pool=torch.nn.MaxPool2d(2)), (torch.randn(4, 3),))
    assert set(faults_in_pytorch(load, tmp_path, "stock")) == {None}


@pytest.mark.slow
def test_pytorch_keeps_a_programs_caches_across_beams(chat_folder, tmp_path):
    load = load_model(chat_folder, tmp_path, prompt_len=5, new_tokens=5, num_beams=3, batch_size=2)
    assert set(faults_in_pytorch(load, tmp_path, "tuned", step=4)) == {None}


def test_drift_is_told_from_a_jump():
    def values(own_shares):
        totals = [sum(own_shares[: index + 1]) for index in range(len(own_shares))]
        return [Value("f", str(n), "", "", 0, 0, *pair) for n, pair in enumerate(zip(totals, own_shares, strict=True))]

    def found(own_shares):
        pattern, first = first_wrong(values(own_shares))
        return pattern, first.module

    assert found([0.125] * 20) == ("drift", "7")
    assert found([0.001] * 12 + [0.5] + [0.001] * 5) == ("jump", "12")
    assert found([0.001, 0.12, 0.001, 3, 500]) == ("jump", "3")


def test_a_fault_of_the_compiler(command, net, miscompiler, wrong):
    found = command("locate", net, "--iree", miscompiler, status=1)
    assert (found["layer"], found["first"]["line"], found["step"]) == ("second", "net.py:12", "compile")
    assert (found["pattern"], found["rewrite"]) == ("jump", None)
    assert "second (Linear) at net.py:12" in found["said"]
    assert found["first"]["ops"][-1] == "aten.addmm" and "one of aten.permute, aten.addmm adds" in found["said"]
    errors = {value["layer"]: value for value in found["values"]}
    assert errors["first"]["error"] < 1e-6 < 1e-4 < errors["head"]["error"] and errors["head"]["own_error"] < 1e-6
    assert "passes" in command("locate", wrong, "--iree", "installed", status=2)


@pytest.mark.slow
def test_a_model_that_passes_shows_its_rounding(command, net):
    found = command("locate", net)
    assert (found["pattern"], found["first"]) == ("none", None) and len(found["values"]) > 3


@pytest.mark.slow
def test_a_fault_that_vanishes_when_it_is_looked_at(command, net, tmp_path):
    found = command("locate", net, "--iree", faulty_compiler(tmp_path / "bad", "second", 0.01, is_shy=True), status=1)
    assert (found["layer"], found["pattern"]) == ("second", "vanishes")


@pytest.mark.slow
def test_a_rewrite_that_changes_the_numbers(command, tmp_path):
    found = command("locate", write_net(tmp_path, BAD_REWRITE), status=1)
    assert (found["layer"], found["rewrite"], found["step"]) == ("norm", "fuse_layer_norm", "fuse_layer_norm")


@pytest.mark.slow
def test_a_rewrite_whose_kernel_is_miscompiled(command, tmp_path):
    bad = faulty_compiler(tmp_path / "bad", "norm", 0.01, only_with="@layer_norm_")
    found = command("locate", write_net(tmp_path), "--iree", bad, status=1)
    assert (found["layer"], found["rewrite"], found["step"]) == ("norm", "fuse_layer_norm", "compile")


@pytest.mark.slow
def test_a_model_that_is_captured_as_another(command, tmp_path):
    found = command("locate", write_net(tmp_path, BAD_CAPTURE), "--recipe", "stock", status=1)
    assert (found["layer"], found["rewrite"], found["step"]) == ("norm", None, "capture")


@pytest.mark.slow
def test_a_stored_program_runs_its_models_code_only_if_allowed(command, net, tmp_path):
    program = program_of(net)
    program = replace(program, mlir=planted(program.mlir, "second", 5e-4))
    artifact = compile_in(tmp_path, program, Golden.open(net / "golden"), Tuning())
    manifest = Manifest.open(artifact)
    replace(manifest, case=replace(manifest.case, model=write_net(tmp_path))).save(artifact)
    assert "--trust-remote-code" in command("locate", artifact, status=2)
    found = command("locate", artifact, "--trust-remote-code", status=1)
    assert (found["layer"], found["step"]) == ("second", "stored")
