"""Reduced programs that `fuzz --recipe tuned` has found, of the kinds that tests/iree_faults.py has no example of."""

import pytest
import torch
import torch.nn.functional as F

from tests.compiled import assert_same, compiled
from tests.iree_faults import normal, on
from tests.support import Function

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def written_and_kept(x, other, row):
    kept, other = x.clamp(min=-1.0), other.clone()
    written = kept.clone()
    written[1:-3:3, :] = 0.25
    other.mT[:, -1] += row
    return kept, written, other


PROGRAMS = {
    "a tensor beside its copy that is written": on(written_and_kept, normal(9, 1), normal(1, 2), normal(2)),
    "a choice between equals": on(
        lambda x, y: [
            torch.where(x > 0, *sides).sum(-1) for sides in ((y, y), (2.0, 2.0), (y.exp(), y.exp()), (y, y.clone()))
        ],
        normal(8, 2),
        normal(8, 1),
    ),
    "a flipped column": on(lambda x: x[:, -4].flip(0), normal(2, 5, 1)),
    "rows of a column that is sliced": on(
        lambda x, at: (x[4, 3::3, :, 5::3].index_select(-2, at), x[..., 2:3][1, :1].index_select(1, at)),
        normal(6, 4, 3, 7),
        torch.tensor([2, 0]),
    ),
    "rows of a transposed tensor's slice": on(
        lambda x, at: x.permute(0, 3, 1, 2)[:, 19, :, 11:15][at], normal(2, 2, 17, 33), torch.tensor([1, 0])
    ),
    "groups in a dynamic volume": on(
        lambda x, w, b: F.conv3d(x, w, b, 1, 3, [1, 1, 3], groups=3),
        normal(1, 9, 4, 2, 4),
        normal(6, 3, 2, 2, 2),
        normal(6),
        axes=("n=2:9@x_0.2,x_0.4",),
    ),
    "a halved size beside float64": on(
        lambda x: (x[:, :, : torch.sym_int(x.shape[2] * 0.5)], (x.double() / 3).float()),
        normal(2, 2, 7, 7),
        axes=("n=4:19@x_0.2,x_0.3",),
    ),
    "one place of a dynamic axis, by steps": on(
        lambda x: (x.double()[:, 8:9, -2, :2:2].float(), x[..., -2::2].exp(), x[..., -1::3].exp(), x[..., -30::40]),
        normal(2, 9, 5, 5),
        axes=("n=2:23@x_0.2,x_0.3",),
    ),
    "a halved size that is padded": on(
        lambda x: F.pad(F.interpolate(x, scale_factor=0.5), [1, 1, 3, 2, -1, -1, 1, 8], value=1.0),
        normal(5, 9, 5, 2),
        axes=("n=4:19@x_0.0,x_0.2",),
    ),
    "a cubic resize that is flattened": on(
        lambda x: F.interpolate(x, scale_factor=2, mode="bicubic").flatten().copysign(x[0, 0, 0, :1]),
        normal(2, 2, 2, 5),
        axes=("n=2:9@x_0.3",),
    ),
    "scores that a mask of keys fills": on(
        lambda q, k, mask: [
            each.masked_fill(~mask, -torch.inf).softmax(-1) for each in (q @ k.mT / 4, (q * 2 @ k.mT / 2).tanh() * 2)
        ],
        normal(1, 2, 5, 2),
        normal(1, 2, 2, 2),
        torch.tensor([[True, False]]),
    ),
    "a matrix times a vector that a mask chooses from": on(
        lambda m, v, x, mask: [torch.where(mask, x, each) for each in (m @ v, x.clamp(min=m @ (v + 1)))],
        normal(128, 2),
        normal(2),
        normal(128),
        normal(128) > 0,
    ),
    "lookups in a column of a split": on(
        lambda x, y: (x.split(1, 2)[1].unfold(-2, 1, 3), F.pad(y.split(1, 3)[1], [0, 0, 0, 0, 0, 3], "replicate")),
        normal(2, 2, 2),
        normal(2, 1, 2, 2, 1),
    ),
    "a norm of a diagonal whose length is a formula": on(
        lambda x: F.layer_norm(x.diagonal(0, 3, 2), [5]), normal(2, 2, 5, 13), axes=("n=10:35@x_0.3",)
    ),
    "a linear layer on a strided batch that is three short": on(
        lambda x: F.linear(x[1:-2, -2:-1:3], torch.tensor([[1.0, 2], [3, 4]]), torch.ones(2)),
        normal(7, 2, 2),
        axes=("n=4:21@x_0.0",),
    ),
    "means of bytes whose sums and counts wrap": on(
        lambda x, at, values: [
            x.scatter_reduce(0, at, values, "mean"),
            x.index_reduce(0, at, values, "mean", include_self=False),
            x.char().scatter_reduce(0, at, values.char(), "mean", include_self=False),
        ],
        torch.tensor([200, 7, 90, 255], dtype=torch.uint8),
        torch.tensor([0, 0, 2] + [1] * 258),
        torch.full((261,), 99, dtype=torch.uint8),
    ),
    "a norm of patches, of which every size has one": on(
        lambda x: F.layer_norm(F.conv2d(x, torch.eye(9, 32).view(9, 2, 4, 4), None, 4).flatten(2).mT, [9]),
        normal(1, 2, 5, 5),
        axes=("n=4:7@x_0.2,x_0.3",),
    ),
    "a strided slice that is resized": on(
        lambda x: [F.interpolate(x[..., 8:-2:2], scale_factor=4), F.interpolate(x[..., 1::3], (2, 9), mode="bilinear")],
        normal(2, 1, 1, 17),
    ),
    "one query against a dynamic number of keys": on(
        lambda q, k, c: (torch.addmm(c, q, k, beta=-1.5, alpha=2), ((q + 1) @ k).softmax(-1), ((q * 3) @ k + c).relu()),
        normal(1, 2),
        normal(2, 3),
        normal(1, 3),
        axes=("n=2:19@x_1.1,x_2.1",),
    ),
    "dynamic products of no depth": on(lambda x: (x @ x.T, x.sum(1)), normal(5, 0), axes=("n=2:9@x_0.0",)),
    "running sums beside two dynamic axes": on(
        lambda x: x.cumsum(1), (normal(9, 1, 5, 3, 5) * 9).int(), axes=("n=2:40@x_0.2,x_0.4",)
    ),
    "a dynamic row picked by a mask of one value": on(
        lambda x, mask: x[mask].sum(0), normal(1, 2, 5), torch.tensor([True]), axes=("n=2:9@x_0.2",)
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_right(tmp_path, name):
    PROGRAMS[name].assert_right(tmp_path, "tuned")


def test_atan_has_all_its_digits(tmp_path):
    model, x = Function(lambda _, x: x.atan()), torch.linspace(-2, 2, 321)
    assert_same(compiled(model, (x,), tmp_path), model, x, tolerance=2e-7)


def test_a_grid_is_reflected_in_a_dynamic_side_of_one(tmp_path):
    def sampled(_, x, grid):
        image, points = x[:, :, 0], grid[:, 0, ..., :2]
        flat = [F.grid_sample(image, points, mode, "reflection", True) for mode in ("bilinear", "bicubic")]
        return *flat, F.grid_sample(x, grid, "bilinear", "reflection", True)

    model, x, grid = Function(sampled), normal(1, 2, 2, 3, 5), normal(1, 2, 3, 4, 3)
    module = compiled(model, (x, grid), tmp_path, axes=("n=1:8@x_0.4",))
    for width in (1, 2, 5):
        assert_same(module, model, x[..., :width].contiguous(), grid)
