from importlib import import_module

import pytest
import torch
import torch.nn.functional as F

from sharkbench.errors import StageError
from sharkbench.frontend.lower import lower
from tests.support import Function, build_artifact, verdict_on, workload


@pytest.mark.slow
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


@pytest.mark.slow
def test_ops_of_routers_and_sparse_attention(tmp_path):
    def forward(_, x, counts):
        best, edges = x.argmax(-1, keepdim=True), torch.tensor([0, 2, 2, 5])
        return (
            x.topk(3, sorted=False).values.sum(-1),
            torch.zeros_like(x).scatter(-1, best, 2),
            x.scatter(1, x.argmin(1, keepdim=True), x[:, :1] * 3),
            x.scatter_add(2, best, x[..., :1]),
            *counts.cummax(1),
            *x.cummin(-1),
            torch.searchsorted(counts.cumsum(1), counts * 3),
            torch.searchsorted(edges, counts, side="right"),
            torch.bucketize(counts, edges),
            torch.histc(x, 5, -1, 1),
            x.copysign(x.roll(1).round()),
            torch.cat([x[None], x[..., :0].view(1, 2, 7, 0)], -1),
        )

    load = workload(Function(forward), (torch.randn(2, 7, 8), torch.randint(6, (2, 7))))
    assert verdict_on(build_artifact(load, tmp_path, "stock")).fault is None


def test_sorting_a_dynamic_length(tmp_path):
    def forward(_, x):
        return *x.round().sort(dim=0, stable=True), *x.sort(descending=True)

    load = workload(Function(forward), (torch.randn(3, 7),), dynamic=True)
    assert verdict_on(build_artifact(load, tmp_path, "stock")).fault is None


def test_windows_of_odd_sizes(tmp_path):
    def forward(m, x):
        return (
            m.square(x[..., :2, :2]),
            m.wide(x),
            F.avg_pool2d(x, 10_000, ceil_mode=True),
            F.avg_pool2d(x, (3, 2)),
            F.adaptive_avg_pool2d(x, (3, 12)),
            F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), (3, 5)).permute(0, 2, 3, 1),
            F.adaptive_avg_pool2d(x[..., :4, :4], 2).permute(0, 2, 3, 1),
            F.pad(x, (1, -1, -2, 0), value=3),
        )

    layers = {"square": torch.nn.Conv2d(3, 4, 3, 2, 1), "wide": torch.nn.Conv2d(3, 3, 2, 3, dilation=2, groups=3)}
    load = workload(Function(forward, **layers), (torch.randn(2, 3, 5, 9),))
    assert verdict_on(build_artifact(load, tmp_path, "stock")).fault is None


@pytest.mark.parametrize("options", [{}, {"dynamic": True}])
@pytest.mark.slow
def test_complex_numbers(tmp_path, options):
    def forward(m, x):
        z = torch.view_as_complex(x.reshape(-1, 5, 4, 2))
        turned = z * (torch.polar(torch.ones_like(x[..., :4]), x[..., :4]) * 0.5)[:, :, :1] * m.table[None]
        half = torch.fft.rfft2(x, norm="ortho")
        return (
            torch.view_as_real(turned).flatten(2),
            ((z.conj() - 2j) / (z + 5) + x[..., 4:]).exp().abs(),
            torch.fft.ifft(torch.fft.fftn(x, dim=(1, 2)) * 1j, dim=1).imag,
            torch.fft.irfft2(half * half),
            torch.fft.irfft(half, 7, norm="forward"),
        )

    module = Function(forward)
    module.register_buffer("table", torch.randn(5, 4, dtype=torch.complex64))
    assert verdict_on(build_artifact(workload(module, (torch.randn(3, 5, 8),), **options), tmp_path)).fault is None


@pytest.mark.parametrize("options", [{}, {"dynamic": True}])
def test_grouped_matmuls(tmp_path, options):
    def forward(m, x):
        experts, order = x[:, :4].argmax(1).sort()
        ends = (experts[:, None] <= torch.arange(4)).sum(0).int()
        return torch.ops.transformers.grouped_mm_fallback(x[order], m.weight.transpose(1, 2), ends).sum(0)

    import_module("transformers.integrations.moe")
    module = Function(forward, weight=torch.nn.Parameter(torch.randn(4, 24, 16)))
    assert verdict_on(build_artifact(workload(module, (torch.randn(9, 16),), **options), tmp_path)).fault is None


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


def test_attention_to_nothing_gives_zeros_with_stock(tmp_path):
    def forward(_, x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, torch.ones(6, 6, dtype=torch.bool).tril(-1))

    artifact = build_artifact(workload(Function(forward), (torch.randn(1, 2, 6, 8),)), tmp_path, "stock")
    assert "aten.any" not in (artifact / "program.mlir").read_text()
    assert verdict_on(artifact).fault is None


def test_the_sine_of_millions(tmp_path):
    load = workload(Function(lambda _, x: (x * 2**21).sin() + (x * 2**13).cos()), (torch.randn(256),))
    assert verdict_on(build_artifact(load, tmp_path, "stock")).fault is None
