import itertools
import re
import signal
import subprocess

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sharkbench.compiler import mlir
from sharkbench.reproducers.document import Reproducer
from sharkbench.sources.mlir.text import read_mlir
from sharkbench.triage.editing import Editor
from sharkbench.triage.edits import Edit
from sharkbench.triage.reduce import ORDER
from tests.nights import build_folder, invoke
from tests.support import SHARKBENCH, Function, build_artifact, load_model, workload
from tests.triage.conftest import reproducer_of, run_script

OURS = "echo 'error: ours' >&2; exit 1"
# IREE 3.14 fails to fuse this pool with the transposition after it.
POOLING = """
func.func @fine(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @pool(%x: !torch.vtensor<[2,16,4,4],f32>) -> (!torch.vtensor<[2,2,2,16],f32>, !torch.vtensor<[2,16,4,4],f32>) {
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %2 = torch.constant.int 2
  %3 = torch.constant.int 3
  %order = torch.prim.ListConstruct %0, %2, %3, %1 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %size = torch.prim.ListConstruct %2, %2 : (!torch.int, !torch.int) -> !torch.list<int>
  %a = torch.aten.relu %x : !torch.vtensor<[2,16,4,4],f32> -> !torch.vtensor<[2,16,4,4],f32>
  %b = torch.aten.tanh %a : !torch.vtensor<[2,16,4,4],f32> -> !torch.vtensor<[2,16,4,4],f32>
  %c = torch.aten._adaptive_avg_pool2d %a, %size : !torch.vtensor<[2,16,4,4],f32>, !torch.list<int> -> !torch.vtensor<[2,16,2,2],f32>
  %d = torch.aten.permute %c, %order : !torch.vtensor<[2,16,2,2],f32>, !torch.list<int> -> !torch.vtensor<[2,2,2,16],f32>
  %e = torch.aten.exp %d : !torch.vtensor<[2,2,2,16],f32> -> !torch.vtensor<[2,2,2,16],f32>
  return %e, %b : !torch.vtensor<[2,2,2,16],f32>, !torch.vtensor<[2,16,4,4],f32>
}
"""  # noqa: E501
LINALG = """
util.global private @w = dense<2.0> : tensor<4xf32>
func.func private @twice(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32> {iree.abi.name = "x"}, %n: index) -> (tensor<4xf32>, tensor<4xf32>) {
  %w = util.global.load @w : tensor<4xf32>
  %a = func.call @twice(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %empty = tensor.empty() : tensor<4xf32>
  %b = linalg.map ins(%w : tensor<4xf32>) outs(%empty : tensor<4xf32>) (%in: f32, %out: f32) {
    %picked = tensor.extract %a[%n] : tensor<4xf32>
    %sum = arith.addf %in, %picked : f32
    linalg.yield %sum : f32
  }
  %c = math.exp %b : tensor<4xf32>
  return %c, %a : tensor<4xf32>, tensor<4xf32>
}
"""
STREAM = """import torch

class Stream(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.second = torch.nn.Linear(8, 8)
        self.register_buffer("past", torch.zeros(2, 8))

    def forward(self, x):
        mixed, self.past = (x + self.past).sin(), self.second(x).tanh()
        return mixed

def make():
    torch.manual_seed(0)
    return Stream(), (torch.randn(2, 8),)
"""


@settings(max_examples=40)
@given(st.data())
@pytest.mark.slow
def test_every_edit_leaves_a_valid_module(net, data):
    text = data.draw(st.sampled_from([POOLING, LINALG, (net / "program.mlir").read_text()]))
    for _ in range(3):
        editor, action = Editor(text), data.draw(st.sampled_from([*ORDER, "others"]))
        start, before = (
            data.draw(st.integers(0, max(editor.counts().get(action, len(editor.ops)) - 1, 0))),
            editor.tensor_ops,
        )
        is_left = editor.apply(Edit(action, start, start + data.draw(st.integers(1, 3))))
        assert editor.module.operation.verify() and editor.tensor_ops <= before
        text = editor.text if is_left else text


def test_no_edit_leaves_a_weight_unread(net):
    """Its Artifact would lack that weight, so no later edit could be tried."""
    text = (net / "program.mlir").read_text()
    for action, start in itertools.product(("ops", "loose ops", "others"), range(len(Editor(text).ops))):
        (editor := Editor(text)).apply(Edit(action, start, start + 1))
        weights = [op.results[0] for op in editor.ops if mlir.weight_name(op.results[0])]
        assert all(list(weight.uses) for weight in weights)


@pytest.mark.slow
def test_wrong_numbers_that_only_a_later_call_shows(command, miscompiler, tmp_path):
    (tmp_path / "stream.py").write_text(STREAM)
    artifact = build_artifact(load_model(f"{tmp_path / 'stream.py'}:make", tmp_path), tmp_path)
    folder = reproducer_of(tmp_path, artifact, "--iree", miscompiler)
    assert command("locate", folder, "--iree", miscompiler, status=1)["layer"] == "second"
    found = command("reduce", folder, "--iree", miscompiler, "-o", tmp_path / "small")
    assert found["ops"] <= 2 and found["is_finished"]
    for script in (folder / "run.sh", tmp_path / "small/run.sh"):
        assert [run_script(script, tools=tools).returncode for tools in (miscompiler / "tools", None)] == [1, 0]


@pytest.mark.slow
def test_it_starts_at_the_wrong_layer_and_keeps_only_the_wrong_output(miscompiler, tmp_path):
    def forward(m, x):
        other = m.before(x)
        return other.cos(), m.after(m.second(other))

    before, after = (torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4))) for _ in range(2))
    load = workload(Function(forward, before=before, second=torch.nn.LayerNorm(8), after=after), (torch.randn(2, 8),))
    done = invoke("reduce", build_artifact(load, tmp_path, "stock"), "--iree", miscompiler, "-o", tmp_path / "small")
    counts = re.findall(r"(\d+) tensor ops, after", done.stderr.partition("starting at second (LayerNorm)")[2])
    assert int(counts[0]) <= 3 and "(ignored)" not in (tmp_path / "small/run.sh").read_text()


def test_a_real_failure_in_a_plain_file(command, tmp_path):
    (tmp_path / "pool.mlir").write_text(POOLING)
    found = command("reduce", tmp_path / "pool.mlir", "-o", tmp_path / "small")
    assert (found["ops_before"], found["ops"], found["is_finished"]) == (6, 2, True)
    assert "Transpose" in Reproducer.open(tmp_path / "small").failing_pass
    shown = run_script(tmp_path / "small/run.sh")
    assert shown.returncode == 1 and "linalg.yield" in shown.stderr
    assert "holds a reproducer" in command("compile", "architecture:bert", "-o", tmp_path / "small", status=2)


def test_another_failure_is_not_followed(command, net, tmp_path):
    faults = {"*aten.tanh*aten.addmm*": OURS, "*aten*": "echo 'error: another' >&2; exit 1"}
    bad = build_folder(tmp_path / "bad", faults)
    found = command("reduce", net, "--iree", bad, "-o", tmp_path / "small")
    assert found["ops"] == 2 and "aten.tanh" in (tmp_path / "small/reduced.mlir").read_text()


@pytest.mark.parametrize("ending", ["budget", signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_the_best_so_far_is_kept(command, net, tmp_path, ending):
    """This compiler hangs on anything without the first layer's relu."""
    bad, small = build_folder(tmp_path / "bad", {"*aten.relu*": OURS, "*aten*": "sleep 600"}), tmp_path / "small"
    arguments = ["reduce", net, "--iree", bad, "-o", small]
    kept = (small / "reduced.mlir").read_text
    if ending == "budget":
        assert not command(*arguments, "--budget", 15)["is_finished"]
    else:
        with subprocess.Popen([SHARKBENCH, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if "tensor ops" in line and "tanh" not in kept())
            process.send_signal(ending)
    assert "aten.tanh" not in kept()
    assert run_script(small / "run.sh", tools=bad / "tools").returncode == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    (tmp_path / "a.mlir").write_text(f"// größer\n{LINALG}", encoding=encoding, newline="\r\n")
    assert Editor(read_mlir(tmp_path / "a.mlir")).text.count("linalg.map") == 1


def test_bad_requests(command, net, tmp_path):
    (fine := tmp_path / "fine.mlir").write_text(POOLING.partition("func.func @pool")[0])
    (tmp_path / "empty.mlir").touch()
    (tmp_path / "prose.mlir").write_text("Dear compiler team,")
    for arguments, advice in {
        (fine,): "nothing to reduce",
        (fine, "--batch-size", 2): "MLIR file",
        (fine, "--budget", 0): "in seconds",
        (tmp_path / "empty.mlir",): "is empty",
        (tmp_path / "absent.mlir",): "no file",
        (tmp_path / "prose.mlir",): "cannot be taken apart",
        ("0123456789ab",): "no history",
    }.items():
        assert advice in command("reduce", *arguments, "-o", tmp_path / "small", status=2)
    assert "earlier reduction" in command("reduce", fine, "-o", net, status=2)
    assert "no reference" in command("locate", fine, status=2)
