"""An index that the model's own library refuses is refused by its Artifact, and any other gives the same answer."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
import torch.nn.functional as F

import sharkbench
from sharkbench.builds.build import Model
from sharkbench.builds.onnx.entries import export_graph
from sharkbench.core.recipe import Tuning
from sharkbench.core.signature import EntryPoint, TensorSpec
from sharkbench.frontend.capture import decompose
from sharkbench.frontend.lower import lower
from sharkbench.frontend.named_ops import REFUSE_INDEX
from sharkbench.frontend.onnx.importer import lower_onnx
from sharkbench.graphs.calls import GRAPH_FILE, signature_in
from sharkbench.runtime.tools import call_arguments
from sharkbench.workloads.export import export
from tests import tiny
from tests.support import (
    Function,
    build_artifact,
    compile_in,
    golden_of,
    load_model,
    new_folder,
    open_model,
    scenario_for,
    workload,
)

IREE_RUN_MODULE = Path(sys.executable).with_name("iree-run-module")
ROWS = 5
# Those beyond 32 bits would be in range if they were cut to that.
TRIED = (0, ROWS - 1, ROWS, -1, -ROWS, -ROWS - 1, 2**32 + 1, -(2**40))


def written(table, index, value):
    table = table.clone()
    table[index] = value
    return table


LOOKUPS = {
    "embedding": lambda table, i: F.embedding(i, table),
    "embedding_bag": lambda table, i: F.embedding_bag(i[None], table, mode="sum"),
    "index_select": lambda table, i: table.T.index_select(-1, i),
    "gather": lambda table, i: table.gather(0, i[:, None]),
    "index": lambda table, i: table[i],
    "index of a later axis": lambda table, i: table.T[None][..., i],
    "index of a lone value": lambda table, i: table[i[0]],
    "take": lambda table, i: table[:, 0].take(i),
    "one_hot": lambda table, i: F.one_hot(i, ROWS),
    "cross_entropy": lambda table, i: F.cross_entropy(table.T[:1].expand(i.shape[0], -1), i, reduction="none"),
    "index_put": lambda table, i: written(table, i, 7),
    "index_add": lambda table, i: table.index_add(0, i, table[:1].expand(i.shape[0], -1)),
    "index_fill": lambda table, i: table.index_fill(0, i, 7),
    "scatter": lambda table, i: table.scatter(0, i[:1, None].expand(1, 32), 7),
    "scatter_add": lambda table, i: table.scatter_add(0, i[:, None], table[:1, :1].expand(i.shape[0], 1)),
}


def with_lookups(lookups):
    """Each has a column of the input to itself."""

    def forward(m, ids):
        return [lookup(m.table, i + 1) for i, lookup in zip(ids.unbind(1), lookups.values(), strict=True)]

    return Function(forward, table=torch.nn.Parameter(torch.randn(ROWS, 32)))


def compare_on_every_index(module, reference, names, rows=2, refusal=(IndexError, RuntimeError)):
    refused = 0
    for column, name in enumerate(names):
        for index in TRIED:
            ids = np.zeros((rows, len(names)), np.int64)
            ids[0, column] = index - 1
            try:
                expected = reference(ids)
            except refusal:
                with pytest.raises(sharkbench.RequestError, match="An index is out of range"):
                    module(x_0=ids)
                refused += 1
                continue
            for found, wanted in zip(module(x_0=ids).values(), expected, strict=True):
                np.testing.assert_allclose(found, wanted, atol=1e-5, err_msg=f"{name} at {index}")
    assert refused >= 2 * len(names)


def in_pytorch(model):
    return lambda ids: [each.detach() for each in model(torch.from_numpy(ids))]


def zeros(columns):
    return (torch.zeros(2, columns, dtype=torch.int64),)


@pytest.mark.parametrize(("recipe", "options"), [("stock", {}), ("tuned", {"dynamic": True, "batch_range": (1, 4)})])
def test_every_kind_of_lookup_refuses_what_pytorch_refuses(tmp_path, recipe, options):
    model = with_lookups(LOOKUPS)
    module = sharkbench.load(build_artifact(workload(model, zeros(len(LOOKUPS)), **options), tmp_path, recipe))
    compare_on_every_index(module, in_pytorch(model), LOOKUPS, rows=3 if options else 2)


def test_lookups_that_are_spelt_out_only_when_they_are_decomposed(tmp_path):
    lookups = {
        "take_along_dim": lambda table, i: table[:, 0].take_along_dim(i),
        "multi_margin_loss": lambda table, i: F.multi_margin_loss(table.T[:2], i),
        "max_unpool": lambda table, i: F.max_unpool1d(table[None, :2, :1], i[None, :, None], ROWS),
    }
    model = with_lookups(lookups)
    module = sharkbench.load(build_artifact(workload(model, zeros(len(lookups))), tmp_path, "stock"))
    compare_on_every_index(module, in_pytorch(model), lookups)


@pytest.mark.slow
def test_an_index_that_is_repeated_along_wide_rows(tmp_path):
    wide = 2**16

    def rows_of(table):
        return table[:, :1].expand(-1, wide)

    lookups = {
        "expand": lambda table, i: rows_of(table).gather(0, i[:, None].expand(-1, wide)),
        "repeat": lambda table, i: rows_of(table).T.gather(1, i[:, None].repeat(1, wide).T),
        "scatter_add": lambda table, i: rows_of(table).scatter_add(0, i[:, None].expand(-1, wide), rows_of(table)),
        "from the end": lambda table, i: table[:, 0][i[:, None].expand(-1, wide)],
    }
    model = with_lookups(lookups)
    module = sharkbench.load(build_artifact(workload(model, zeros(len(lookups))), tmp_path, "stock"))
    compare_on_every_index(module, in_pytorch(model), lookups)


class Computed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(64, 64), torch.nn.Linear(64, 64, bias=False)
        self.head.weight = self.table.weight

    def forward(self, keys, steps, prices):
        hashed = torch.fmod(keys * 31 + 7, 64)
        return self.head(self.table(hashed) + self.table(steps.cumsum(1)) + self.table(prices.long()))


@pytest.mark.parametrize(
    ("precision", "options"),
    [("int8", {}), ("bf16", {"capture": "torchscript"}), ("fp32", {"flags": ("--iree-opt-strip-assertions",)})],
)
def test_hashes_running_sums_and_floats_as_ids(tmp_path, precision, options):
    good = {"keys": torch.tensor([[3, 900]]), "steps": torch.tensor([[1, 9]]), "prices": torch.tensor([[9.5, 20.5]])}
    folder = build_artifact(workload(Computed(), good), tmp_path, precision=precision, **options)
    module = sharkbench.load(folder)
    expected = module(**good)["output"]
    bad = [{"keys": [[3, -9]]}, {"steps": [[32, 32]]}, *({"prices": [[1, each]]} for each in (64, -1, 1e30))]
    for change in bad:
        with pytest.raises(sharkbench.RequestError, match=r"for embedding, in .*\. Expected values from 0 to 63\.$"):
            module(**good | change)
        assert np.array_equal(module(**good)["output"], expected)
    inputs = ["1x2xi64=1", "1x2xi64=32", "1x2xf32=1"]
    done = subprocess.run(
        [IREE_RUN_MODULE, *call_arguments("forward", inputs, "local-task")], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode != 0, "An index is out of range" in done.stderr) == (True, True)


def test_the_first_bad_lookup_is_named_and_a_branch_that_is_not_taken_raises_nothing(tmp_path):
    def forward(m, ids, is_large):
        picked = torch.cond(is_large, lambda ids: m.large(ids - 5), lambda ids: m.small(ids + 0), (ids,))
        return picked + m.last(ids * 2)

    tables = {name: torch.nn.Embedding(rows, 2) for name, rows in (("small", 5), ("large", 9), ("last", 21))}
    model = Function(forward, **tables)
    module = sharkbench.load(build_artifact(workload(model, (torch.tensor([1]), torch.tensor(False))), tmp_path))
    for id_, is_large in ((1, False), (10, True)):
        expected = model(torch.tensor([id_]), torch.tensor(is_large)).detach()
        np.testing.assert_allclose(module(x_0=[id_], x_1=is_large)["output"], expected, rtol=1e-6)
    for id_, is_large, greatest in ((1, True, 8), (11, False, 4), (11, True, 20)):
        with pytest.raises(sharkbench.RequestError, match=f"from 0 to {greatest}"):
            module(x_0=[id_], x_1=is_large)


def test_a_lookup_in_a_loop(tmp_path):
    def forward(_, x, ids):
        return torch.while_loop(lambda n, *_: n < 2, lambda n, x, i: (n + 1, x + x[i], i + 1), (ids[0] * 0, x, ids))[1]

    x, ids = torch.randn(3, 2), torch.tensor([1, -3, 0])
    module = sharkbench.load(build_artifact(workload(Function(forward), (x, ids)), tmp_path))
    with pytest.raises(sharkbench.RequestError, match="from -3 to 2"):
        module(x_0=x, x_1=[2, 0, 0])
    np.testing.assert_allclose(module(x_0=x, x_1=ids)["output"], forward(None, x, ids), rtol=1e-6)


# Each gives indices from ids of 0 to 8, at a batch of up to 4. Then comes the least table that holds them all.
PROVEN = [
    (lambda ids: ids * 2 + 3, 20),
    (lambda ids: 8 - ids, 9),
    (lambda ids: (ids - 3).abs(), 6),
    (lambda ids: (ids * 1000 - 3) % 7, 7),
    (lambda ids: ids // 3, 3),
    (lambda ids: (ids - 3).clamp(0, 4), 5),
    (lambda ids: torch.where(ids > 3, ids, 11), 12),
    (lambda ids: (ids > 0).long().cumsum(0), 5),
    (lambda ids: torch.cat([ids.argmax(1), torch.arange(ids.shape[0])]), 4),
    (lambda ids: ids.float().topk(2).indices.int(), 3),
]


@pytest.mark.parametrize(("lacking_rows", "checks"), [(0, 0), (1, len(PROVEN))])
def test_an_index_is_checked_exactly_where_it_could_leave_its_table(lacking_rows, checks):
    module = Function(lambda _, ids: [F.embedding(of(ids), torch.ones(rows - lacking_rows, 1)) for of, rows in PROVEN])
    ids = TensorSpec("ids", "int64", (2, 3), (0, 8), symbols=("batch", None))
    exported = export(module, (torch.ones(2, 3, dtype=torch.int64),), (({0: torch.export.Dim.DYNAMIC},),))
    refusals = decompose(exported, EntryPoint((ids,), (), {"batch": (1, 4)})).nodes(REFUSE_INDEX)
    assert sum(len(each.args[1].splitlines()) for each in refusals) == checks


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("BertForSequenceClassification", {"dynamic": True}),
        ("RobertaModel", {"dynamic": True}),
        ("GPT2LMHeadModel", {"task": "text-generation", "prompt_len": 16, "new_tokens": 4}),
    ],
)
@pytest.mark.slow
def test_transformers_models_need_no_check(tmp_path, name, options):
    load = load_model(tiny.save(name, tmp_path / "model"), tmp_path, **options)
    assert "refuse_index" not in lower(scenario_for(load).entry_points(load), "stock").mlir


ONNX_FILE = """
<ir_version: 10, opset_import: ["" : 20]>
lookups (int64[2, 5] x_0) => (float[2, 2] a, float[2, 1] b, float[2, 2] c, float[5, 2] d, float[5, 2] e)
<float[5, 2] table = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, int64 one = {1}, int64[1] last = {1},
 float[2, 1] column = {20, 20}, float[2, 2] rows = {20, 20, 20, 20}> {
    ids = Add(x_0, one)
    i, j, k, l, m = Split<axis = 1, num_outputs = 5>(ids)
    flat = Squeeze(i, last)
    a = Gather(table, flat)
    b = GatherElements(table, j)
    c = GatherND(table, k)
    d = ScatterElements(table, l, column)
    e = ScatterND(table, m, rows)
}
"""


def through_onnx(source, case, tmp_path, precision="fp32"):
    model = Model(source, case, {}, ())
    export_graph(graph := new_folder(tmp_path), model, "checked")
    program = lower_onnx(graph / GRAPH_FILE, signature_in(graph), precision)
    return sharkbench.load(compile_in(tmp_path, program, golden_of(model.load(), tmp_path, precision), Tuning()))


def test_an_onnx_file_refuses_what_onnx_runtime_refuses(tmp_path):
    onnx.save(onnx.parser.parse_model(ONNX_FILE), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x_0=np.zeros((2, 5), np.int64))
    source, case = open_model(tmp_path / "model.onnx", tmp_path, inputs=str(tmp_path / "inputs.npz"))
    entry = source.load(case).entries["forward"]
    module = through_onnx(source, case, tmp_path, "fp16")
    compare_on_every_index(module, lambda ids: entry.run({"x_0": ids}).values(), "abcde", refusal=Exception)


IN_ONNX = {name: LOOKUPS[name] for name in ("embedding", "index_select", "gather", "index", "one_hot", "index_put")}


def make_for_onnx():
    return with_lookups(IN_ONNX), zeros(len(IN_ONNX))


@pytest.mark.slow
def test_a_capture_through_onnx_refuses_what_pytorch_refuses(tmp_path):
    source, case = open_model(f"{__file__}:make_for_onnx", tmp_path, capture="onnx")
    entry = source.load(case).entries["forward"]
    module = through_onnx(source, case, tmp_path)
    compare_on_every_index(module, lambda ids: entry.run({"x_0": ids}).values(), IN_ONNX)
