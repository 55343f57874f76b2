"""The tensorflow engine, on tiny models. It needs the extra [tensorflow]. Run: tools/test tank/test_tensorflow.py"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import sharkbench
from sharkbench.engines.tensorflow.files import graph_path, weights_path
from sharkbench.machine.packages import installed_version
from sharkbench.machine.resources import default_threads, physical_cores
from sharkbench.pipeline.qualify import examine
from sharkbench.pipeline.run import open_run
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.request.settings import Settings
from tests import tiny, tiny_media
from tests.builds import build_of, variants_of
from tests.support import QUICK, Function, results_in, run_cli, write_model

pytestmark = pytest.mark.skipif(not installed_version("tensorflow"), reason="the extra [tensorflow] is not installed")

VARIANTS = ("graph mode", "xla")
CHECKPOINTS = {
    "BertForSequenceClassification": {},
    "BertForTokenClassification": {},
    "BertForQuestionAnswering": {},
    "RobertaForMaskedLM": {},
    "GPT2LMHeadModel": {"task": "causal-lm"},
    "LlamaForCausalLM": {"task": "causal-lm"},
    "ViTForImageClassification": {},
    "ResNetForImageClassification": {},
}


@pytest.fixture(scope="module")
def run():
    with open_run(Settings()) as run:
        yield run


def outcomes(run, build):
    variants = variants_of(build, "tensorflow")
    results = (examine(run, build.case, "tensorflow", variants[name].prepare(), build.golden) for name in VARIANTS)
    return [(each.result.outcome, each.result.error) for each in results]


def save(name, folder):
    """With no zero bias, which Grappler would drop, and which would hide a fault."""
    model = tiny.model(name)
    for each in (each for each in model.parameters() if each.ndim == 1):
        each.data += torch.randn_like(each) / 10
    model.save_pretrained(folder)
    return folder


def build_here(run, function):
    """Of one of this file's functions that give a module and its inputs."""
    return build_of(run, f"{__file__}:{function.__name__}")


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_family_passes_in_both_variants(run, tmp_path, name):
    build = build_of(run, save(name, tmp_path), batch_size=2, **CHECKPOINTS[name])
    assert outcomes(run, build) == [("ok", None)] * 2


def test_two_towers_are_two_graphs(run, tmp_path):
    assert outcomes(run, build_of(run, tiny_media.save("CLIPModel", tmp_path))) == [("ok", None)] * 2


def convolutions():
    def forward(module, x):
        normed = module.norm(module.plain(x))
        residual = functional.relu(module.point(normed) + normed)
        gated = functional.silu(residual) * residual.mean((2, 3), keepdim=True).sigmoid()
        joined = torch.cat([module.norm(gated), functional.pad(gated[..., 1:], (1, 0), value=0.5)], 1)
        pooled = functional.max_pool2d(joined - 2, 3, 2, 1), functional.relu6(module.depthwise(module.same(gated)) * 9)
        for settings in ((2,), (3, 2, 1), (2, 2, 0, True), ((3, 2), 2, 1, True, False), (3, 1, 1, False, True, 5)):
            pooled += (functional.avg_pool2d(joined, *settings),)
        pooled += (functional.max_pool2d(joined, 2, ceil_mode=True),)
        return *pooled, module.grouped(joined), module.line(gated.flatten(2)), gated.permute(0, 2, 3, 1)

    norm = nn.BatchNorm2d(8)
    for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(each, 0.5, 2)
    layers = {
        "plain": nn.Conv2d(3, 8, (3, 2), (2, 1), (1, 0)),
        "point": nn.Conv2d(8, 8, 1),
        "depthwise": nn.Conv2d(8, 16, 3, 2, 1, groups=8),
        "same": nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
        "grouped": nn.Conv2d(16, 4, 3, padding=2, dilation=2, groups=2),
        "line": nn.Conv1d(8, 5, 3, 2, 1),
    }
    return Function(forward, norm=norm, **layers), (torch.randn(2, 3, 13, 10),)


def attentions():
    def forward(_, query, key, bias):
        attend = functional.scaled_dot_product_attention
        blind_first_query = (bias > 0) & (torch.arange(6) > 0)[:, None]
        masks = [{"attn_mask": bias}, {"attn_mask": blind_first_query}, {"is_causal": True, "scale": 0.3}]
        return [attend(query, key, key.cos(), enable_gqa=True, **each) for each in masks]

    return Function(forward), (torch.randn(2, 4, 6, 8), torch.randn(2, 2, 6, 8), torch.randn(6, 6))


def matmuls():
    """A right side that varies must not be packed once, as a weight is."""

    def forward(module, x, y):
        bias = module.layer.bias
        varying = functional.linear(x, y, bias), torch.addmm(bias, x, y), x @ y + bias
        return *varying, functional.gelu(module.layer(x)), functional.linear(module.layer.weight, y)

    return Function(forward, layer=nn.Linear(70, 70)), (torch.randn(9, 70), torch.randn(70, 70))


def arithmetic():
    def forward(_, x, y):
        turned, counts = x.transpose(0, 2), (x > 0).cumsum(1)
        return (
            torch.sub(turned, y[0, :2], alpha=2).abs().add(1).log() + 2 ** turned.clamp(-1, 1),
            torch.where((x <= y) | ~(x != 0), x.erf(), torch.minimum(x, y).exp()) / (counts + 1),
            turned.amax(0) + turned.sum(0) - turned.softmax(1)[-1] + turned.log_softmax(-1)[1],
            functional.layer_norm(turned / 100, (3, 2), eps=1e-12) + functional.hardtanh(turned),
            x[:, counts[0, 0] - 1, ::2] + torch.add(x, y, alpha=3).split([1, 2], 1)[0][..., 1::2],
            (counts < 1.5).any(1),
            x.gather(1, turned.argmax(1, keepdim=True).permute(2, 1, 0)[:1, :, :3]),
        )

    return Function(forward), (torch.randn(2, 3, 4), torch.randn(3, 4))


def with_state():
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))

        def forward(self, x):
            self.total.add_(x.sum(0))
            return x * self.total

    return Sum(), (torch.randn(2, 3),)


@pytest.mark.parametrize("function", [convolutions, attentions, matmuls, arithmetic, with_state])
def test_ops_pass_in_both_variants(run, function):
    assert outcomes(run, build_here(run, function)) == [("ok", None)] * 2


def test_neither_variant_of_a_new_graph_is_called_cached(run, tmp_path):
    variants = variants_of(build_of(run, write_model(tmp_path, "return self.layer(x) * 7")), "tensorflow")
    assert [entry.cached for name in VARIANTS for entry in variants[name].prepare().entries] == [False, False]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_planted_fault_is_wrong(run, tmp_path, variant):
    build = build_here(run, matmuls)
    prepared = variants_of(build, "tensorflow")[variant].prepare()
    shutil.copytree(prepared.folder, tmp_path / "copy")
    path = weights_path(tmp_path / "copy", "forward")
    np.savez(path, **{name: each * np.float32(1.001) for name, each in dict(np.load(path)).items()})
    faulty = replace(prepared, folder=path.parent)
    assert examine(run, build.case, "tensorflow", faulty, build.golden).result.status == "wrong"


def test_it_races_as_the_faster_of_graph_mode_and_xla(tmp_path):
    options = ["--engines", "tensorflow,torch", *QUICK, "--json", tmp_path / "out.json"]
    done = run_cli("compile-and-bench", tiny.save_bert(tmp_path), *options, check=True)
    result = results_in(tmp_path / "out.json")["tensorflow"]
    speeds = result["details"]["relative_speeds"]
    assert (set(speeds), result["details"]["graph"]) == (set(VARIANTS), max(speeds, key=speeds.get))
    assert (result["toolchain"]["version"], list(result["speedup"])) == (installed_version("tensorflow"), ["torch"])
    assert "oneDNN" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        ("return self.layer(x).sort().values.atan()", "no translation to TensorFlow: aten.atan.default, aten.sort"),
        ("return torch.nn.functional.pad(self.layer(x), (-1, 1))", "with a negative width"),
    ],
)
def test_a_model_is_refused_with_the_reason_and_the_others_report(tmp_path, forward, reason):
    model = write_model(tmp_path, forward)
    refused, other = sharkbench.compile_and_bench(model, engines=["tensorflow", "torch"], processes=1, iterations=1)
    assert (refused.status, refused.stage, reason in refused.error) == ("failed", "lower", True), refused.error
    assert (other.status, other.latency_ms is not None) == ("ok", True)


def fused_ops(folder):
    """What a session in graph mode runs, after Grappler."""
    from sharkbench.engines.tensorflow.library import tf

    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_path(folder, "forward").read_bytes()))
    ports = [each.outputs[0] for each in graph.get_operations() if each.type == "Placeholder"]
    feeds = {each: np.ones(each.shape, each.dtype.as_numpy_dtype) for each in ports}
    options, facts = tf.compat.v1.RunOptions(output_partition_graphs=True), tf.compat.v1.RunMetadata()
    tf.compat.v1.Session(graph=graph).run("import/output_0:0", feeds, options, facts)
    return [b"+".join(node.attr["fused_ops"].list.s).decode() or node.op for node in facts.partition_graphs[0].node]


@pytest.mark.parametrize(
    ("name", "fused", "transposes"),
    [
        ("BertForTokenClassification", {"BiasAdd+GeluExact", "Mul+Add"}, 4),
        ("GPT2LMHeadModel", {"BiasAdd+GeluApproximate", "BiasAdd+Add"}, 4),
        ("ResNetForImageClassification", {"BiasAdd+Relu", "BiasAdd+Add+Relu"}, 1),
    ],
)
def test_grappler_fuses_the_layers(run, tmp_path, name, fused, transposes):
    build = build_of(run, save(name, tmp_path), batch_size=2, **CHECKPOINTS[name])
    prepared = variants_of(build, "tensorflow")["graph mode"].prepare()
    with run.pool.worker(prepared.imports, "run") as worker:
        ops = worker.call("run", fused_ops, prepared.folder)
    assert (fused - set(ops), sum("Transpose" in each for each in ops)) == (set(), transposes), " ".join(ops)


def squares():
    return Function(lambda _, x: (x * x, x[:, :4] * x[:, :4])), (torch.randn(2, 250_000),)


def denormals_left(prepared):
    outputs = prepared.load(prepared, 2)("forward", {"x_0": np.full((2, 250_000), 1e-20, np.float32)})
    return sum(np.count_nonzero(each.view(np.int32)) for each in outputs.values())


@pytest.mark.parametrize("variant", VARIANTS)
def test_denormals_are_flushed_on_every_thread(run, variant):
    prepared = variants_of(build_here(run, squares), "tensorflow")[variant].prepare()
    with run.pool.worker(prepared.imports, "run") as worker:
        assert worker.call("run", denormals_left, prepared) == 0


@pytest.mark.skipif(not 1 < default_threads() == len(physical_cores()), reason="needs 2 whole cores")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("spare_cores", [0, 1])
def test_a_race_pins_workers_only_on_the_whole_machine(run, variant, spare_cores):
    build, cores = build_here(run, squares), physical_cores()
    prepared = variants_of(build, "tensorflow")[variant].prepare()
    process = EngineProcess(run.pool, prepared, len(cores) - spare_cores, build.golden)
    try:
        process.start()
        tasks = Path(f"/proc/{process._ask('run', os.getpid)}/task").iterdir()
        masks = [os.sched_getaffinity(task) for task in sorted(int(each.name) for each in tasks)]
    finally:
        process.stop()
    assert [each for each in masks if each != os.sched_getaffinity(0)] == ([] if spare_cores else cores)


def has_tensorflow():
    return "tensorflow" in sys.modules


def test_no_other_worker_imports_it(run, tmp_path):
    build = build_of(run, tiny.save("BertForMaskedLM", tmp_path))
    variants_of(build, "tensorflow")["xla"].prepare()
    for stage in ("load", "run"):
        with run.pool.worker(build.model.imports, stage) as worker:
            assert not worker.call(stage, has_tensorflow)
    assert not has_tensorflow()
