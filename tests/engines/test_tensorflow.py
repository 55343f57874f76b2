"""What the tensorflow engine refuses before it needs TensorFlow. tank/test_tensorflow.py has the rest."""

import pytest

from sharkbench.core.case import Case
from sharkbench.machine import packages
from sharkbench.request.settings import parse_options
from sharkbench.request.validity import limit_for
from tests.support import run_cli, write_model


def test_its_absence_says_how_to_install_it(tmp_path, monkeypatch):
    real = packages.installed_version
    monkeypatch.setattr(packages, "installed_version", lambda name: None if name == "tensorflow" else real(name))
    done = run_cli("compile-and-bench", write_model(tmp_path, "return self.layer(x)"), "--engines", "tensorflow")
    assert (done.returncode, "Run: pip install tensorflow" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "source", "reason"),
    [
        ({"precision": "bf16"}, None, "fp32 alone"),
        ({"precision": "int8"}, None, "fp32 alone"),
        ({"dynamic": True}, None, "one shape"),
        ({"axes": ["frames=3:40@x.1"]}, None, "one shape"),
        ({"task": "text-generation"}, None, "cannot run generation"),
        ({}, "onnx", "cannot run an ONNX file"),
    ],
)
def test_its_limits_give_their_reasons(options, source, reason):
    (case,), _ = parse_options("model", options)
    assert reason in limit_for(case, "compile-and-bench", source, "tensorflow").reason


def test_a_plain_forward_pass_meets_no_limit():
    assert limit_for(Case("model"), "compile-and-bench", None, "tensorflow") is None
