import itertools

import pytest

from sharkbench.core.result import Latency, Result
from sharkbench.engines import engine_named
from sharkbench.errors import RequestError
from sharkbench.machine import cpu
from sharkbench.report.support import all_limits
from sharkbench.report.verdict import winners_command
from sharkbench.request.settings import parse_options
from sharkbench.request.validity import limit_for

TASKS = {"generation": "summarization", "two towers": "zero-shot-image-classification"}


def case_of(**options):
    (case,), _ = parse_options("a/b", options)
    return case


@pytest.mark.parametrize("limit", all_limits(), ids=str)
def test_every_limit_can_be_met(monkeypatch, limit):
    monkeypatch.setattr(cpu, "host_features", list)
    for values in itertools.product(*limit.when.values()):
        facts = dict(zip(limit.when, values, strict=True))
        owner = facts.get("engine") or facts.get("option", "").partition(".")[0]
        options = {"target": "cpu" if owner in ("llama-cpp", "ort-genai") else "cuda"} | {
            name: facts[name] for name in ("target", "precision", "capture") if name in facts
        }
        options["engine_options"] = {name: value for name, value in facts.items() if "." in name}
        options |= {"mode": "train"} if facts.get("task") == "training" else {}
        if (option := facts.get("option", "")) == "--axis":
            options["axes"] = "steps=1:9@x.1"
        elif option.startswith("--"):
            options[option[2:]] = True
        elif option:
            engine, key = option.split(".")
            options["engine_options"][option] = engine_named(engine).options[key].values[0]
        if "command" in facts and "target" not in facts:
            options["target"] = "cpu"
        case = case_of(**options, task=TASKS.get(facts.get("task")))
        assert limit_for(case, facts.get("command", "compile"), facts.get("source"), facts.get("engine")) == limit


def test_engine_options_have_one_spelling():
    one = case_of(engine_options=["ORT.Bias-Gelu=False", "ort.optimisation=none", "ort.optimization = basic"])
    other = case_of(engine_options={"ort.optimization": "basic", "ort.bias_gelu": False})
    assert (one.id, one.options_of("ort")) == (other.id, {"bias_gelu": "off", "optimization": "basic"})
    assert case_of(engine_options=["llama-cpp.type=q4_k_m"]).options_of("llama-cpp") == {"type": "Q4_K_M"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine_options": "gelu=off"}, "ENGINE.KEY=VALUE"),
        ({"engine_options": 5}, "ENGINE.KEY=VALUE"),
        ({"engine_options": "tvm.x=1"}, "'tvm' has no options"),
        ({"engine_options": "ort.fast=on"}, "Choose from: provider"),
        ({"engine_options": "torchscript.fuser=nvfuser"}, "Choose from: nnc"),
        ({"seq_len": "512:1"}, "1:512"),
        ({"seq_len": "0:5"}, "from 1 to"),
        ({"seq_len": "1:"}, "one range"),
        ({"seq_len": "1:8,2:9"}, "one range"),
        ({"seq_len": "1:8,9"}, "outside its range"),
        ({"target": "cuda:"}, "such as cuda:sm_80"),
        ({"target": "cuda:sm_80 --x"}, "not supported"),
        ({"precision": "fp8"}, "fp32 or fp16"),
    ],
)
def test_refuses(options, message):
    with pytest.raises(RequestError, match=message):
        case_of(**options)


def test_a_range_with_sizes_to_time_and_the_command_that_repeats_it():
    cases, _ = parse_options("a/b", {"task": "fill-mask", "seq_len": "1:512,32,128", "batch_size": [2]})
    assert [(each.dynamic, each.seq_range, each.seq_len) for each in cases] == [(True, (1, 512), n) for n in (32, 128)]
    result = Result(cases[0], "iree", "ok", 2, "cpu", latency_ms=Latency(1, 1, [[1]], [1]), compile_s=1.0)
    assert "--seq-len 1:512,32 --dynamic" in winners_command([result])[1]
