import pytest
import torch
import torchvision
from torch import nn

import sharkbench
from sharkbench.errors import RequestError, StageError
from sharkbench.frontend.lower import lower
from tests.compiled import assert_same, call, compiled
from tests.support import Function, build_artifact, verdict_on, workload

RECIPES = pytest.mark.parametrize("recipe", ["tuned", "stock"])


def selections(m, x):
    is_kept = x[:, 0] > 0
    written = x.clone()
    written[is_kept] = m.layer(x[is_kept]).relu()
    return (
        (x > 0).nonzero(),
        *torch.where(x > 0.5),
        x[x > 0],
        x[:, x[0] > 0],
        x.masked_select(is_kept[:, None]),
        m.norm(m.layer(x[is_kept])).sum(0),
        written,
    )


@RECIPES
@pytest.mark.parametrize("dynamic", [False, True])
def test_masks_select_none_some_or_all(tmp_path, recipe, dynamic):
    model = Function(selections, layer=nn.Linear(5, 5), norm=nn.LayerNorm(5))
    module = compiled(model, (torch.randn(7, 5),), tmp_path, recipe, **{"dynamic": dynamic})
    for rows in (1, 7, 40) if dynamic else (7,):
        for x in (torch.randn(rows, 5), torch.rand(rows, 5) + 1, -torch.rand(rows, 5)):
            assert_same(module, model, x)
    assert module.signature.entry_points["forward"].outputs[0].symbols == ("?", None)


def test_values_as_sizes_and_unique_values(tmp_path):
    def forward(_, ids):
        count = ids[0].item()
        return (
            torch.arange(count),
            ids[: ids[1]] * 2,
            *ids.unique(return_inverse=True, return_counts=True),
            ids.unique_consecutive(),
        )

    model = Function(forward)
    module = compiled(model, (torch.tensor([3, 2, 2, 5, 3, 0]),), tmp_path)
    for ids in ([3, 2, 2, 5, 3, 0], [0, 0, 0, 0, 0, 0], [9, 50, 1, 2, 3, 4], [1, -2, 7, 7, -2, 1]):
        assert_same(module, model, torch.tensor(ids))
    with pytest.raises(sharkbench.RequestError, match="A size that depends on values is out of range"):
        call(module, torch.tensor([-4, 0, 0, 0, 0, 0]))


@RECIPES
def test_predicted_durations_feed_convolutions_and_attention(tmp_path, recipe):
    def forward(m, x, durations):
        frames = x.repeat_interleave(durations, dim=0)[None]
        torch._check(frames.shape[1] > 0)
        mixed = nn.functional.scaled_dot_product_attention(frames, m.key(frames), frames)
        return m.decoder(mixed.transpose(1, 2))

    model = Function(forward, key=nn.Linear(8, 8), decoder=nn.Conv1d(8, 4, 3, padding=1))
    x = torch.randn(4, 8)
    module = compiled(model, (x, torch.tensor([1, 2, 0, 3])), tmp_path, recipe)
    for durations in ([0, 0, 1, 0], [2, 0, 0, 5], [40, 3, 17, 90]):
        assert_same(module, model, x, torch.tensor(durations))
    for durations in ([0, 0, 0, 0], [3, -1, 2, 2]):
        with pytest.raises(sharkbench.RequestError, match="A size that depends on values"):
            call(module, x, torch.tensor(durations))


def test_two_selections_that_must_match_are_refused_if_they_do_not(tmp_path):
    model = Function(lambda _, x, y: x[x > 0] + y[y > 0])
    x, y = torch.tensor([1.0, -1, 2, 3]), torch.tensor([-1.0, 4, 5, 6])
    module = compiled(model, (x, y), tmp_path)
    assert_same(module, model, x, y)
    with pytest.raises(sharkbench.RequestError, match="A size that depends on values"):
        call(module, x, torch.tensor([1.0, 1, -1, -1]))


def detections(_, corners, scores):
    is_kept = scores > 0.3
    boxes, scores = torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:].abs()], 1)[is_kept], scores[is_kept]
    kept = torchvision.ops.nms(boxes, scores, 0.4)
    return boxes[kept], boxes[:, 1][kept], scores[kept], kept


def test_non_maximum_suppression(tmp_path):
    model = Function(detections)
    module = compiled(model, (torch.rand(60, 4), torch.rand(60)), tmp_path)
    # Each box covers only the next, so that every second one is kept.
    chain = torch.stack([torch.arange(60) * 0.3, torch.zeros(60), torch.ones(60), torch.ones(60)], 1)
    for corners in (torch.rand(60, 4), torch.ones(60, 4), chain):
        for scores in (torch.rand(60), torch.zeros(60), torch.ones(60), torch.linspace(1, 0.5, 60)):
            assert_same(module, model, corners, scores)


@pytest.mark.parametrize("count", [60, 1200])
def test_suppression_by_class(tmp_path, count):
    def forward(_, boxes, scores, classes):
        is_kept = scores > 0.05
        return torchvision.ops.batched_nms(boxes[is_kept], scores[is_kept], classes[is_kept], 0.4)

    corners, scores, classes = torch.randn(count, 2), torch.randperm(count) / count, torch.randint(3, (count,))
    boxes = torch.cat([corners, corners + 1], 1)
    module = compiled(model := Function(forward), (boxes, scores, classes), tmp_path)
    for each in (scores, scores * 0):
        assert_same(module, model, boxes, each, classes)


def test_the_check_takes_sets_of_different_sizes(tmp_path):
    verdict = verdict_on(build_artifact(workload(Function(detections), (torch.rand(60, 4), torch.rand(60))), tmp_path))
    assert (verdict.fault, verdict.check.conclusive) == (None, True)


def test_attention_over_predicted_durations(tmp_path):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = Function(lambda m, x, counts: m.layer(x.repeat_interleave(counts, 1)), layer=layer)
    module = compiled(model, (x := torch.randn(1, 3, 8), torch.tensor([2, 1, 3])), tmp_path)
    for counts in ([0, 1, 0], [40, 0, 9]):
        assert_same(module, model, x, torch.tensor(counts))
    with pytest.raises(RequestError, match="or 0 where attention follows"):
        call(module, x, torch.zeros(3, dtype=torch.int64))


def test_statistics_of_few_values_and_places_of_nans(tmp_path):
    model = Function(lambda _, x: (x[x > 0].var(), x[x > 0].std(correction=0), *x.unique(return_inverse=True)))
    module = compiled(model, (torch.randn(4),), tmp_path)
    for x in ([-1.0, -2, -1, 0], [3.0, -1, 0, 0], [torch.nan, 1, torch.nan, 2]):
        assert_same(module, model, torch.tensor(x))


def test_a_number_that_needs_bounds_is_told_from_a_branch():
    def forward(_, x):
        return torch.stack([x] * x.argmax().item())

    with pytest.raises(StageError, match=r"At test_value_sizes\.py.*torch\._check"):
        lower(workload(Function(forward), (torch.arange(4.0),)), "tuned")


def test_rows_that_are_routed_by_a_mask_or_by_counts(tmp_path):
    def forward(m, x, ids):
        scattered = x.masked_scatter((ids == 0)[:, None], m.one(x[ids == 0]))
        first, rest = x.split(torch.stack([(ids == 0).sum(), (ids == 1).sum()]).tolist())
        return scattered, torch.cat([m.one(first), m.other(rest)]), x[0 * torch.ones(3) == 0]

    model = Function(forward, one=nn.Linear(4, 4), other=nn.Linear(4, 4))
    module = compiled(model, (x := torch.randn(3, 4), torch.tensor([0, 1, 0])), tmp_path)
    for ids in ([1, 0, 1], [0, 0, 0], [1, 1, 1]):
        assert_same(module, model, x, torch.tensor(ids))
    with pytest.raises(RequestError, match="out of range"):
        call(module, x, torch.tensor([0, 2, 1]))


def test_too_few_values_to_scatter_and_a_write_beyond_the_end_are_refused(tmp_path):
    def forward(_, x, at):
        written = x.clone()
        written[at] = x[0] * 2
        return x.masked_scatter(x > 0, x[:2]), written

    module = compiled(model := Function(forward), (x := torch.tensor([1.0, -1, 2]), torch.tensor(1)), tmp_path)
    assert_same(module, model, x, torch.tensor(-1))
    for inputs in ((x.abs(), torch.tensor(1)), (x, torch.tensor(3)), (x, torch.tensor(-4))):
        with pytest.raises(RequestError, match="out of range"):
            call(module, *inputs)


def test_a_constant_is_compared_with_a_number_of_either_kind(tmp_path):
    def forward(_, x):
        constants = (torch.zeros(2), 2 * torch.ones(2), torch.full((2,), 2), torch.ones(2, dtype=torch.bool))
        return x, [op(each, number) for each in constants for op in (torch.eq, torch.lt) for number in (0, 2, 2.5, -1)]

    assert_same(compiled(model := Function(forward), (torch.ones(1),), tmp_path), model, torch.ones(1))


def test_a_split_by_wrong_sizes_is_refused(tmp_path):
    model = Function(lambda _, x, sizes: [each * 2 for each in x.split(sizes.tolist())])
    module = compiled(model, (x := torch.randn(3, 4), torch.tensor([1, 2])), tmp_path)
    for sizes in ([100_000, 2], [-2, 5], [5, -2]):
        with pytest.raises(RequestError, match="out of range"):
            call(module, x, torch.tensor(sizes))
    assert_same(module, model, x, torch.tensor([0, 3]))
