"""A seeded sample of the suite `torch-ops`. The whole of it is: sharkbench nightly --suite torch-ops --status-only"""

import random

import pytest

from sharkbench.suite.night import Request
from sharkbench.suite.plan import make_plan
from tests.nights import build_folder, invoke, invoke_for_json

SAMPLED = 16
pytestmark = pytest.mark.slow


def results_of(folder, models, *options, status=0):
    chosen = (part for model in models for part in ("--case", model))
    found = invoke_for_json(
        folder, "nightly", "--suite", "torch-ops", "--status-only", *chosen, *options, status=status
    )
    return {each["model"]: each for each in found["results"]}


@pytest.fixture(scope="module")
def models():
    return [each.case.model for each in make_plan(Request(suite="torch-ops")).everything]


def test_it_has_each_entry_in_each_type_that_it_takes(models):
    assert {"op:add:bool", "op:gcd:uint8", "op:nn.Conv2d:float32", "op:t:int64", "op:Tensor.T:int64"} <= set(models)
    assert "op:gcd:float32" not in models
    assert len({each.lower() for each in models}) == len(models) > 2000


@pytest.mark.parametrize(("recipe", "seed"), [("stock", 0), ("tuned", 1)])
def test_a_sample_does_as_expected(tmp_path, models, recipe, seed):
    results = results_of(tmp_path, random.Random(seed).sample(models, SAMPLED // 2), "--recipe", recipe)
    passed = [each for each in results.values() if (each["status"], each["recipe"]) == ("ok", recipe)]
    assert len(results) == SAMPLED // 2
    assert len(passed) >= len(results) - 2


def test_a_release_that_breaks_an_op_is_seen_at_that_op(tmp_path):
    fault = 'text=$(printf %s "$text" | sed s/torch.aten.floor/torch.aten.ceil/)'
    build = build_folder(tmp_path / "build", {"*torch.aten.floor*": fault}, bindings=True)
    results = results_of(tmp_path, ["op:floor:float32", "op:ceil:float32"], "--iree", build, status=1)
    assert {model: each["status"] for model, each in results.items()} == {
        "op:floor:float32": "wrong",
        "op:ceil:float32": "ok",
    }
    assert results["op:floor:float32"]["error"].startswith("Output sample0")
    assert "sample0 is floor(float32[20, 20])" in results["op:floor:float32"]["notes"]


def test_bare_shows_what_stock_steps_around(tmp_path):
    for recipe, status in (("bare", "wrong"), ("stock", "ok")):
        command = ("compile", "op:neg:int64", "--recipe", recipe, "-o", tmp_path / recipe)
        (result,) = invoke_for_json(tmp_path, *command, status=int(status != "ok"))["results"]
        assert (result["status"], result["recipe"]) == (status, recipe)
        assert ("--iree-opt-data-tiling" in result["details"]["flags"]) == (recipe == "stock")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("op:softmx", "Use one such as op:softmax."),
        ("op:gcd", "gcd does not take float32. Use int64 or uint8."),
        ("op:add:float16", "Use op:add:float32|int64|uint8|bool."),
        ("op:randn", "Its results are random."),
    ],
)
def test_bad_names(tmp_path, model, message):
    assert message in " ".join(invoke("compile", model, "-o", tmp_path / "out", status=2).stderr.split())
