import re
import shlex
import shutil
from dataclasses import replace

import pytest

from sharkbench.core.manifest import Manifest
from sharkbench.errors.symptom import are_alike, is_elsewhere, symptom_of
from sharkbench.files import describe_file
from sharkbench.reproducers.document import Reproducer
from tests.faults import faulty_compiler
from tests.nights import build_folder, invoke
from tests.support import build_artifact, load_model, write_model
from tests.triage.conftest import reproducer_of, run_script

REFUSING = 'echo "<stdin>:3:1: error: no \\`lowering\' for \\$(touch x) 19" >&2; exit 1'


def test_a_compile_failure_needs_no_weights_and_names_its_pass(tmp_path):
    model = write_model(tmp_path, "return self.layer(x).lgamma()")
    folder = reproducer_of(tmp_path, model, "--recipe", "bare")
    assert not list(folder.glob("**/*.irpa")) + list(folder.glob("**/*.npy"))
    reproducer, report = Reproducer.open(folder), (folder / "REPORT.md").read_text()
    assert reproducer.failing_pass == "ReduceOpVariants (--torch-reduce-op-variants)"
    assert reproducer.failing_pass in report and "--iree-hal-target-device=local" in report
    shown = run_script(folder / "run.sh")
    assert shown.returncode == 1 and "lgamma" in shown.stderr


@pytest.mark.parametrize("fault", [REFUSING, "kill -SEGV $$", "exit 0"])
@pytest.mark.slow
def test_the_script_for_git_tells_this_failure_from_others(net, tmp_path, fault):
    bad = build_folder(tmp_path / "bad", {19: fault})
    script = reproducer_of(tmp_path, net, "--iree", bad) / "bisect.sh"
    other = build_folder(tmp_path / "other", {19: "echo 'error: something else' >&2; exit 1"})
    statuses = [
        run_script(script, tools=tools).returncode for tools in (bad / "tools", None, other / "tools", tmp_path)
    ]
    assert statuses == [1, 0, 125, 125]
    assert run_script(script, "false").returncode == 125
    assert not (script.parent / "x").exists()


def test_slightly_wrong_numbers_show_with_irees_own_tools(wrong, miscompiler):
    shown = run_script(wrong / "run.sh", tools=miscompiler / "tools")
    assert shown.returncode == 1 and "does not match" in shown.stderr
    assert run_script(wrong / "run.sh").returncode == 0


@pytest.mark.slow
def test_wrong_logits_show_after_the_calls_that_lead_to_them(chat_folder, tmp_path):
    shapes = {"prompt_len": 5, "new_tokens": 3, "num_beams": 2}
    artifact = build_artifact(load_model(chat_folder, tmp_path, **shapes), tmp_path)
    bad = faulty_compiler(tmp_path / "bad", "model.norm", 0.01)
    folder = reproducer_of(tmp_path, artifact, "--iree", bad)
    assert [run_script(folder / "run.sh", tools=tools).returncode for tools in (bad / "tools", None)] == [1, 0]


def test_a_failure_before_iree_says_how_to_see_it(command, tmp_path):
    model = write_model(tmp_path, "return self.layer(x) if x.sum() > -100 else x")
    folder = reproducer_of(tmp_path, model)
    assert f"sharkbench compile {model}" in (folder / "REPORT.md").read_text()
    assert "before IREE" in command("reduce", folder, "-o", tmp_path / "reduced", status=2)


def test_a_fault_in_our_own_binding_leaves_a_reproducer(net, tmp_path):
    artifact = shutil.copytree(net, tmp_path / "net")
    (program := artifact / "program.mlir").write_text(
        re.sub(
            r"torch.aten.tanh (%\w+) : (\S+)", r'torch.operator "torch.sharkbench.gone"(\1) : (\2)', program.read_text()
        )
    )
    manifest = Manifest.open(artifact)
    replace(manifest, files=manifest.files | {program.name: describe_file(program)}).save(artifact)
    folder = reproducer_of(tmp_path, artifact)
    assert "sharkbench.gone" in (folder / "program.mlir").read_text()
    report = (folder / "REPORT.md").read_text()
    assert "KeyError" in report and "a fault of sharkbench" in report and "binding.py" in report
    again = shlex.split(Reproducer.open(folder).command)[1:]
    assert "KeyError" in invoke(*again, "-o", tmp_path / "again", status=1).stdout


def test_one_error_in_two_models_is_one_symptom():
    errors = (
        f"modeling_{name}.py:{len(name)}:0: error: 'linalg.yield' op expected {len(name)}" for name in ("a", "bc")
    )
    assert set(map(symptom_of, errors)) == {"error: 'linalg.yield' op expected …"}


def test_one_symptom_at_another_line_is_told_apart():
    norm, softmax = (f"modeling_bert.py:{line}:0: error: no room on the stack" for line in (107, 194))
    assert is_elsewhere(norm, softmax)
    assert not is_elsewhere(norm, f"{softmax}\n{norm}") and not is_elsewhere(norm, "<stdin>:3:1: error: no room")


def test_a_crash_without_a_trace_may_be_any_crash():
    logs = (" #4 0x7f mlir::linalg::PackOp::verify()", " #4 0x7f mlir::Block::erase()", "")
    pack, erase, bare = (symptom_of("iree-compile was ended by SIGSEGV", log) for log in logs)
    assert are_alike(pack, bare) and are_alike(bare, erase) and not are_alike(pack, erase)
