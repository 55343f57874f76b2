import json

import pytest
import torch

import sharkbench
from sharkbench.profiling.dispatches import list_dispatches
from sharkbench.profiling.profile import Dispatch, MachineLimits, Profile
from sharkbench.report.layers import short_list
from sharkbench.report.profile import difference_tables, profile_tables
from sharkbench.toolchains.compiler import installed_toolchain
from tests.support import QUICK, Function, build_artifact, run_cli, workload, write_model

HIDDEN, INNER = 24, 37
# The tuned recipe takes only the first token of each text through this classifier's one layer.
ROWS = {"stock": 2 * 9, "tuned": 2}


@pytest.mark.slow
def test_both_recipes_are_mapped_to_layers_and_compared(tmp_path, bert_folder, bert_artifact):
    stock = sharkbench.compile(bert_folder, tmp_path / "stock", batch_size=2, seq_len=9, recipe="stock")
    done = run_cli("profile", stock, bert_artifact, *QUICK, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    profiles = json.loads((tmp_path / "out.json").read_text())["profiles"]
    assert [profile["recipe"] for profile in profiles] == ["stock", "tuned"]
    for profile, own_kinds in zip(profiles, ({"softmax", "reduction"}, {"attention", "layer norm"}), strict=True):
        dispatches, rows = profile["dispatches"], ROWS[profile["recipe"]]
        assert {"matmul", "gather", *own_kinds} <= {each["kind"] for each in dispatches}
        assert min(*profile["limits"].values(), *(each["ms"] for each in dispatches)) > 0
        products = [each for each in dispatches if each["kind"] == "matmul"]
        (widening,) = [each for each in products if "bert.encoder.layer.0.intermediate.dense" in each["layers"]]
        assert widening["flops"] == pytest.approx(2 * rows * HIDDEN * INNER, rel=0.15)
        assert widening["bytes"] == pytest.approx(4 * (rows * HIDDEN + HIDDEN * INNER + rows * INNER), rel=0.05)
    assert done.stdout.count("is lost, against running at the machine's limits") == 2
    assert "B takes" in done.stdout


@pytest.mark.slow
def test_a_wrong_model_is_not_profiled(tmp_path):
    done = run_cli("profile", write_model(tmp_path, "return self.layer(x) + torch.compiler.is_exporting()"))
    assert (done.returncode, "wrong at check" in done.stdout, "GFLOP" in done.stdout) == (1, True, False)


def test_a_dynamic_artifact_counts_the_work_of_its_timed_size(tmp_path):
    model = Function(lambda self, x: self.layer(x).sum(1) * 2, layer=torch.nn.Linear(HIDDEN, INNER))
    artifact = build_artifact(workload(model, torch.randn(3, 7, HIDDEN), dynamic=True, seq_range=(1, 64)), tmp_path)
    found = {each.kind: each for each in list_dispatches(artifact, installed_toolchain(), "forward")}
    assert found["matmul"].flops == 2 * 21 * HIDDEN * INNER
    assert found["matmul"].bytes == 4 * (21 * HIDDEN + HIDDEN * INNER + INNER + 21 * INNER)
    assert (found["reduction"].flops, found["reduction"].bytes) == ((21 + 3) * INNER, 4 * (21 + 3) * INNER)


@pytest.mark.slow
def test_a_loop_counts_each_round_and_an_untaken_branch_runs_nothing(tmp_path):
    def forward(m, x):
        _, x = torch.while_loop(lambda i, _: i < 7, lambda i, x: (i + 1, m.often(x)), (torch.tensor(0), x.clone()))
        return torch.cond(x.abs().sum() < 0, lambda x: m.never(x)[:, :2] + 1, lambda x: x[:, :2] * 2, (x,))

    model = Function(forward, often=torch.nn.Linear(HIDDEN, HIDDEN), never=torch.nn.Linear(HIDDEN, INNER))
    artifact = build_artifact(workload(model, torch.randn(3, HIDDEN)), tmp_path)
    assert sum(each.kind == "matmul" for each in list_dispatches(artifact, installed_toolchain(), "forward")) == 2
    done = run_cli("profile", artifact, *QUICK, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    (profile,) = json.loads((tmp_path / "out.json").read_text())["profiles"]
    products = [(each["calls"], each["flops"]) for each in profile["dispatches"] if each["kind"] == "matmul"]
    assert products == [(7, 7 * 2 * 3 * HIDDEN * HIDDEN)]


def test_an_artifact_takes_no_building_options(bert_artifact):
    done = run_cli("profile", bert_artifact, "--recipe", "stock")
    assert (done.returncode, "profiled as it is" in done.stderr) == (2, True)


def profile_with(norm_ms):
    dispatches = [
        Dispatch("product", "matmul", ["a.0", "a.1"], 2, flops=900_000_000, bytes=1_000_000, ms=10),
        Dispatch("norm", "layer norm", ["b"], 1, flops=1_000, bytes=10_000_000, ms=norm_ms),
    ]
    call_ms = 10.5 + norm_ms
    return Profile("m", "tuned", 2, MachineLimits(100, 10), call_ms, [call_ms, call_ms + norm_ms / 100], dispatches)


def test_losses_are_ranked_against_the_limit_that_binds():
    assert profile_tables(profile_with(4))[-1].verdict.splitlines() == [
        "4.50 ms of 14.50 is lost, against running at the machine's limits:",
        "  3.00 ms in layer norm, most of all in b, at 25% of the memory limit",
        "  1.00 ms in matmul, most of all in a.{0-1}, at 90% of the arithmetic limit",
        "  0.50 ms between dispatches, on scheduling, allocation and copies",
    ]


def test_the_difference_names_what_changed():
    layers, kinds = difference_tables(profile_with(4), profile_with(1))
    assert layers.rows == [["b", "4.00", "1.00", "-3.00"], ["a.{0-1}", "10.00", "10.00", "+0.00"]]
    assert kinds.verdict.endswith("The largest change is in layer norm: -3.00 ms.")
    assert difference_tables(profile_with(4), profile_with(4))[1].verdict.endswith("No difference was shown.")


def test_layers_are_listed_briefly():
    names = [f"layer.{number}.{part}" for number in (0, 1, 2) for part in ("q", "k")]
    assert short_list([*names, "head"]) == "layer.{0-2}.{q,k}, head"
    assert short_list(["a.0", "a.2", "a", "b.c.d"]) == "a.{0,2}, a and 1 more"
