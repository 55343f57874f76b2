"""One module for any height, width, or axis that the user names."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.errors import RequestError, StageError
from sharkbench.frontend.lower import lower
from sharkbench.request.settings import parse_request
from tests import tiny_media
from tests.compiled import assert_same, call, compiled
from tests.support import VULKAN, Function, build_artifact, verdict_on, workload

SIDES = {"dynamic": True, "height_range": (8, 300), "width_range": (8, 200)}


def image_network():
    def forward(m, x):
        x = F.max_pool2d(m.stem(x).relu(), 3, 2, 1)
        x = m.depthwise(m.norm(m.wide(x) + x)).relu()
        pooled = F.max_pool2d(x, 2, ceil_mode=True)
        tokens = m.grouped(pooled).flatten(2).transpose(1, 2)
        return F.scaled_dot_product_attention(tokens, m.key(tokens), tokens), x.mean((2, 3)), pooled

    return Function(
        forward,
        stem=nn.Conv2d(3, 96, (5, 3), (2, 1), (2, 0)),
        wide=nn.Conv2d(96, 96, 3, padding=1),
        norm=nn.GroupNorm(4, 96),
        depthwise=nn.Conv2d(96, 96, 3, padding=2, dilation=2, groups=96),
        grouped=nn.Conv2d(96, 12, 1, groups=3),
        key=nn.Linear(12, 12),
    )


@pytest.mark.parametrize("target", ["cpu", VULKAN])
@pytest.mark.slow
def test_our_kernels_serve_every_height_and_width(tmp_path, target):
    model = image_network()
    module = compiled(model, (torch.randn(1, 3, 190, 96),), tmp_path, target=target, **SIDES)
    kernels = {"conv_as_matmul", "conv_as_winograd", "slide_depthwise", "pool_channels_last", "fuse_group_norm"}
    assert kernels | {"fuse_attention"} <= module._manifest.rewrites.keys()
    for batch, height, width in ((1, 8, 8), (2, 9, 10), (1, 300, 11), (3, 13, 200), (1, 64, 64), (1, 67, 65)):
        assert_same(module, model, torch.randn(batch, 3, height, width), tolerance=2e-4)
    for shape, message in (((7, 9), "height of 7. Expected one from 8 to 300"), ((9, 201), "width of 201.* 8 to 200")):
        with pytest.raises(RequestError, match=message):
            call(module, torch.randn(1, 3, *shape))


def test_a_u_net_takes_the_multiples_that_it_can(tmp_path):
    def forward(m, x):
        inner = F.max_pool2d(m.down(x), 4)
        return m.up(torch.cat([F.interpolate(inner, scale_factor=4), x], 1))

    model = Function(forward, down=nn.Conv2d(2, 4, 3, padding=1), up=nn.Conv2d(6, 2, 1))
    module = sharkbench.load(
        artifact := build_artifact(workload(model, (torch.randn(1, 2, 32, 48),), **SIDES), tmp_path)
    )
    assert verdict_on(artifact).fault is None
    assert_same(module, model, torch.randn(2, 2, 12, 200))
    with pytest.raises(RequestError, match=r"width of 50\. Expected a multiple of 4 from 8 to 200"):
        call(module, torch.randn(1, 2, 12, 50))


def test_named_axes(tmp_path):
    def forward(m, features, mask, memory):
        frames = m.conv(features * mask[:, None]).transpose(1, 2)
        return F.scaled_dot_product_attention(frames, memory, memory)

    model, axes = Function(forward, conv=nn.Conv1d(5, 8, 4, 2)), ("frames=4:900@x_0.2,x_1.-1", "slots=1:40@x_2.1")
    inputs = (torch.randn(2, 5, 30), torch.rand(2, 30), torch.randn(2, 6, 8))
    module = sharkbench.load(artifact := build_artifact(workload(model, inputs, axes=axes), tmp_path))
    assert verdict_on(artifact).fault is None
    assert str(module.signature.entry_points["forward"].inputs[0]) == "x_0: float32[2, 5, frames]"
    for frames, slots in ((4, 1), (5, 40), (900, 7)):
        assert_same(module, model, torch.randn(2, 5, frames), torch.rand(2, frames), torch.randn(2, slots, 8))
    with pytest.raises(RequestError, match=r"size of 41 on axis slots\. Expected one from 1 to 40"):
        call(module, *inputs[:2], torch.randn(2, 41, 8))


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["frames"], "such as frames=8:4000@features.2"),
        (["a=9:2@x_0.1"], "must run upwards"),
        (["height=1:9@x_0.1"], "flag of its own"),
        (["a=1:9@x_0.1", "a=1:9@x_1.1"], "twice"),
        (["a=1:9@x_0.1", "b=1:9@x_0.1"], "is a already"),
        (["a=1:9@x_0.2"], r"no x_0.2.*x_0\[2, 3\], x_1\[2, 4\]"),
        (["a=1:9@x_0.1,x_1.1"], "sizes 3 and 4"),
    ],
)
def test_bad_axes(axes, message):
    with pytest.raises(RequestError, match=message):
        (case,), _ = parse_request("test", {"axes": axes})
        workload(Function(lambda _, x, y: (x, y)), (torch.randn(2, 3), torch.randn(2, 4)), axes=case.axes)


@pytest.mark.parametrize("takes_other_path", [lambda x: x.shape[2] % 16 == 5, lambda x: x.shape[2] < 12])
def test_a_path_that_only_some_sizes_take_is_refused(takes_other_path):
    load = workload(
        Function(lambda _, x: x.sin() if takes_other_path(x) else x.cos()), (torch.randn(1, 3, 40, 30),), **SIDES
    )
    with pytest.raises(StageError, match=r"depends on the height.* does not hold for a height of .*--height LOW:HIGH"):
        lower(load, "tuned")


@pytest.mark.parametrize(
    ("function", "traced"),
    [
        (lambda x: [F.interpolate(x, None, 0.5, mode, True) for mode in ("bilinear", "bicubic")], 7),
        (lambda x: F.max_pool2d(x, [1, 2], [3, 2], 0, 2, True), 3),
    ],
)
def test_a_size_that_is_worked_out_may_be_1_when_traced_or_later(tmp_path, function, traced):
    model = Function(lambda _, x: function(x))
    module = compiled(model, (torch.randn(2, 2, 2, traced),), tmp_path, "stock", axes=("n=2:12@x_0.3",))
    for size in (3, 4, 11):
        assert_same(module, model, torch.randn(2, 2, 2, size))


def _first_column_if_alone(x):
    y = x.clone()
    y[:, -1:1] = 0
    return y


@pytest.mark.parametrize(
    ("function", "place", "sound"),
    [
        (lambda x: x[:, :7:2].sin(), "2", "7:40"),
        (_first_column_if_alone, "1", "2:40"),
    ],
)
def test_a_slice_whose_size_only_some_lengths_give_is_refused(function, place, sound):
    """The graph would still run in PyTorch, but a compiler goes by the sizes that were traced."""

    def lowered(limits):
        return lower(
            workload(Function(lambda _, x: function(x)), (torch.randn(3, 10),), axes=(f"n={limits}@x_0.1",)), "stock"
        )

    with pytest.raises(StageError, match=rf"does not hold for .*\b{place}\b.*--axis n=LOW:HIGH"):
        lowered("1:40")
    assert lowered(sound).mlir


def test_so_is_one_that_only_the_greatest_length_fills():
    model = Function(lambda _, x: x[1:4:2] ** 1.5)
    with pytest.raises(StageError, match="does not hold for a size of 4"):
        lower(workload(model, (torch.rand(3, 2),), axes=("n=2:4@x_0.0",)), "stock")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("Wav2Vec2ForCTC", {"length": (105, 1_048_576)}),
        ("DetrForObjectDetection", {"height": (32, 64), "width": (32, 64)}),
    ],
)
def test_compile_takes_what_the_processor_gives(tmp_path, name, ranges):
    artifact = sharkbench.compile(tiny_media.save(name, tmp_path / "model"), output=tmp_path / "artifact")
    manifest = Manifest.open(artifact)
    assert (manifest.recipe, manifest.conclusive) == ("tuned", True)
    assert manifest.signature.entry_points["forward"].ranges == {"batch": (1, 65_536), **ranges}


def resizing(_, x):
    height, width = x.shape[2:]
    return (
        F.interpolate(x, size=((height + 2) // 3, (width + 6) // 7)),
        F.interpolate(x, scale_factor=3),
        F.interpolate(x[:, 0], size=9),
        F.interpolate(x, size=(5, 21), mode="bilinear"),
        F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
        F.interpolate(x, scale_factor=1.5, mode="bicubic"),
        F.interpolate(x, scale_factor=0.25),
        x[..., : math.ceil(width / 3)] / height**0.5,
        x[:, :, : math.floor(height / 3)] * torch.sym_sqrt(width),
        F.pad(x, (0, -width % 4, 0, (64 - height) % 8)),
        x.roll((-3, 11), (2, 3))[..., : round(width / 2)],
        F.adaptive_avg_pool2d(x, 1),
        F.avg_pool2d(x, 3, 2, 1),
        F.pad(x, (1, 2, 3, 0), mode="reflect"),
    )


@pytest.mark.parametrize("recipe", ["tuned", "stock"])
@pytest.mark.slow
def test_resizing_at_every_size(tmp_path, recipe):
    module = compiled(model := Function(resizing), (torch.randn(1, 2, 40, 30),), tmp_path, recipe, **SIDES)
    for side in range(8, 200, 3):
        assert_same(module, model, torch.randn(1, 2, side, 207 - side), tolerance=3e-4)


def test_a_size_that_fp32_would_round_otherwise_is_refused():
    load = workload(Function(lambda _, x: F.interpolate(x, scale_factor=0.7)), (torch.randn(1, 3, 40, 30),), **SIDES)
    with pytest.raises(StageError, match=r"dynamic size by 0\.7 \(\w+\.py.*whole numbers"):
        lower(load, "tuned")
