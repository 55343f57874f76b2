import pytest
import torch
import torch.nn.functional as F

from sharkbench.core.errors import StageError
from sharkbench.frontend.lower import lower
from tests.support import Function, build_artifact, verdict_on, workload


def test_ops_that_need_spelling_out(tmp_path):
    def forward(m, x, mask):
        return (
            x.roll((2, -11), (1, 2)),
            x.roll(5),
            x.fmod(0.7),
            x.erfc(),
            torch.eye(7, 8) * x,
            x[:1, :, :1].squeeze((0, 1, 2)),
            m.norms(x),
            F.interpolate(x[None], scale_factor=1.5, mode="bilinear"),
            x[mask | torch.eye(2, 7, dtype=torch.bool), :].view(1, -1, 8)[:, -1],
        )

    norms = torch.nn.Sequential(torch.nn.InstanceNorm1d(7), torch.nn.GroupNorm(1, 7), torch.nn.BatchNorm1d(7))
    load = workload(Function(forward, norms=norms), (torch.randn(2, 7, 8), torch.rand(2, 7) > 0.5))
    assert verdict_on(build_artifact(load, tmp_path, "stock")).fault is None


def test_assigning_through_a_mask_and_the_sines_of_large_angles(tmp_path):
    def forward(_, x, mask):
        whole, rows, inner = x.clone(), x.clone(), x.clone()
        whole[x > 0], rows[mask], inner[:, mask[0]] = 3, x[0, 0], -1
        return whole, rows, inner, (x * 2**15).sin(), (x * 2**15).cos()

    load = workload(Function(forward), (torch.randn(2, 7, 8), torch.rand(2, 7) > 0.5))
    verdict = verdict_on(build_artifact(load, tmp_path, "stock"))
    assert (verdict.fault, verdict.check.relative_error < 1e-5) == (None, True)


def test_a_model_that_writes_to_its_input(tmp_path):
    load = workload(Function(lambda _, x: x.mul_(2).relu_() + 1), (torch.randn(5),))
    assert verdict_on(build_artifact(load, tmp_path)).fault is None


def test_a_branch_on_data_is_located():
    load = workload(Function(lambda _, x: x.sin() if x.sum() > 0 else x.cos()), (torch.randn(5),))
    with pytest.raises(StageError, match=r"capture failed: .*branches .*test_capture.py:\d+"):
        lower(load, "tuned")


def test_an_all_ones_mask_baked_in_by_tracing_is_caught(tmp_path):
    class Shortcut(torch.nn.Module):
        def forward(self, x, attention_mask):
            return x if torch.compiler.is_exporting() else x * attention_mask

    load = workload(Shortcut(), (torch.randn(2, 6), torch.ones(2, 6, dtype=torch.long)))
    assert "input set 2" in verdict_on(build_artifact(load, tmp_path)).fault
