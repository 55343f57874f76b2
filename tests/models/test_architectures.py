import json

import pytest
import torch

from sharkbench.errors import RequestError, StageError, Unavailable
from sharkbench.sources.architectures import building, model_types
from sharkbench.sources.architectures.sensitivity import Degenerate, require_sensitive
from tests.support import Function, run_cli, workload


def test_the_types_come_from_transformers(monkeypatch):
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    monkeypatch.setitem(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "newcomer", "NewcomerForCausalLM")
    assert {"newcomer", "bert", "mamba", "vit", "whisper"} < set(model_types())


def test_shrinking_keeps_each_kind_of_layer(tmp_path):
    assert building.write_shrunk(tmp_path, "gemma3_text", {})["task"] == "causal-lm"
    config = json.loads((tmp_path / "config.json").read_text())
    assert (set(config["layer_types"]), config["num_hidden_layers"]) == ({"sliding_attention", "full_attention"}, 2)


@pytest.mark.parametrize(
    ("model_type", "given", "error", "message"),
    [
        ("bret", {}, RequestError, "has no model type 'bret'"),
        ("bark", {}, Unavailable, "serves one of our tasks"),
        ("bert", {"hidden_act": "none"}, StageError, "No shrunk form of it works"),
    ],
)
def test_a_type_that_cannot_be_built_says_why(tmp_path, model_type, given, error, message):
    with pytest.raises(error, match=message):
        building.write_shrunk(tmp_path, model_type, given)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: m.layers[0](x) + 1e-7 * m.layers[1](x), "do not depend on the layer layers.1"),
        (lambda m, x: m.layers[1](m.layers[0](x * 0)), "do not depend on its inputs"),
        (lambda m, x: m.layers[0](x).log(), "holds NaN"),
    ],
)
def test_a_model_that_would_hide_a_fault_is_refused(forward, message):
    model = Function(forward, layers=torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(2)))
    load = workload(model, (torch.randn(4, 8),))
    entry = load.entries["forward"]
    # A user's module is also checked on its own example, which an architecture never is.
    others = entry.samples()[1:]
    entry.samples = lambda: others
    with pytest.raises(Degenerate, match=message):
        require_sensitive(model, load)


@pytest.mark.slow
def test_a_failing_type_is_listed_and_the_others_go_on(tmp_path):
    models = [f"architecture:{name}" for name in ("oneformer", "bark", "llama4_text")]
    done = run_cli("tank", "build", *models, "--offline", "--json", tmp_path / "out.json")
    unbuilt, skipped, built = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (done.returncode, unbuilt["status"], unbuilt["stage"], skipped["status"]) == (1, "failed", "load", "skipped")
    assert unbuilt["details"]["expected_failure"]["fault"] == "sharkbench"
    assert (built["status"], built["recipe"]) == ("ok", "tuned")
