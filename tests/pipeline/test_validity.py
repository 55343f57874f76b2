import itertools

import pytest

from sharkbench.core.result import Latency, Result
from sharkbench.core.support import ENGINES, LIMITS
from sharkbench.engines import engine_names
from sharkbench.errors import RequestError
from sharkbench.machine import cpu
from sharkbench.pipeline.validity import limit_for
from sharkbench.report.verdict import winners_command
from sharkbench.request.settings import parse_options

OPTIONS = {
    "--tf32": {"tf32": True},
    "--dynamic": {"dynamic": True},
    "a fusion of ort": {"engine_options": "ort.gelu=off"},
    "ort.io_binding": {"engine_options": "ort.io_binding=off"},
    "CUDA graphs": {"engine_options": "torch-compile.cuda_graphs=on"},
    "a mask format without attention": {"engine_options": ["ort.attention=off", "ort.mask_format=raw"]},
    "the cuda provider": {"engine_options": "ort.provider=cuda"},
}
TASKS = {"generation": "summarization", "two towers": "zero-shot-image-classification"}


def case_of(**options):
    (case,), _ = parse_options("a/b", options)
    return case


def test_the_table_knows_every_engine():
    assert sorted(ENGINES) == engine_names()


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_every_limit_can_be_met(monkeypatch, limit):
    monkeypatch.setattr(cpu, "host_features", list)
    for values in itertools.product(*limit.when.values()):
        facts = {"target": "cuda", "command": "compile", **dict(zip(limit.when, values, strict=True))}
        options = {name: facts[name] for name in ("target", "precision", "capture") if name in facts}
        options |= OPTIONS.get(facts.get("option"), {}) | ({"task": TASKS[facts["task"]]} if "task" in facts else {})
        facts["target"] = options["target"] = (
            "cpu" if "command" in limit.when and "target" not in limit.when else facts["target"]
        )
        assert limit_for(case_of(**options), facts["command"], facts.get("source"), facts.get("engine")) is limit


def test_engine_options_have_one_spelling():
    one = case_of(engine_options=["ORT.Bias-Gelu=False", "ort.optimisation=none", "ort.optimization = basic"])
    other = case_of(engine_options={"ort.optimization": "basic", "ort.bias_gelu": False})
    assert (one.id, one.options_of("ort")) == (other.id, {"bias_gelu": "off", "optimization": "basic"})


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
    result = Result(cases[0], "iree", "ok", 2, "cpu", latency_ms=Latency(1, 1, [[1]], [1]))
    assert "--seq-len 1:512,32 --dynamic" in winners_command([result])[1]
