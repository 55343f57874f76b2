"""Small models of the kinds that people bring, beyond the sizes and the settings of PyTorch's own samples."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.errors import StageError
from tests.compiled import assert_same, call, compiled
from tests.support import Function

SIDES = {"dynamic": True, "batch_range": (1, 8), "height_range": (8, 64), "width_range": (8, 64)}


def of(function):
    return Function(lambda _, *tensors: function(*tensors))


def negative_index_write(x):
    x = x.clone()
    x[:, [0, -1]] = 7.0
    return x


def masked_copy(x):
    out = torch.zeros_like(x)
    out[x > 0] = x[x > 0]
    return out


def inner_double(x):
    return ((x.double() * 1e7 + 0.3).round() - x.double() * 1e7).float()


MODELS = {
    "unsigned_pixels": lambda: (of(lambda x: x / 255), torch.tensor([0, 100, 128, 255], dtype=torch.uint8)),
    "large_floor_division": lambda: (of(lambda x: x // 2), torch.tensor([2**25 + 2, 2**25 + 6, 2**26 + 2])),
    "negative_index_write": lambda: (of(negative_index_write), torch.randn(3, 8)),
    "masked_copy": lambda: (of(masked_copy), torch.randn(3, 7)),
    "depthwise_transposed": lambda: (nn.ConvTranspose2d(8, 8, 4, 2, 1, groups=8, bias=False), torch.randn(2, 8, 5, 7)),
    "mean_of_bags": lambda: (nn.EmbeddingBag(100, 8, mode="mean"), torch.arange(11) * 9, torch.tensor([0, 3, 4, 9])),
    "inner_double": lambda: (of(inner_double), torch.randn(4, 33)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_it_passes_conclusively_and_has_the_right_values(tmp_path, name):
    torch.manual_seed(0)
    model, *inputs = MODELS[name]()
    artifact = sharkbench.compile((model, tuple(inputs)), output=tmp_path / "artifact")
    manifest = Manifest.open(artifact)
    assert (manifest.recipe, manifest.conclusive) == ("tuned", True)
    assert_same(sharkbench.load(artifact), model, *inputs, tolerance=1e-6)


@pytest.mark.slow
def test_the_ids_of_bags_have_a_length_of_their_own(tmp_path):
    model, ids, offsets = MODELS["mean_of_bags"]()
    module = sharkbench.load(sharkbench.compile((model, (ids, offsets)), output=tmp_path / "artifact", dynamic=True))
    assert_same(module, model, torch.arange(30), torch.tensor([0, 0, 7, 29]))


def test_integers_keep_all_their_bits(tmp_path):
    def arithmetic(x):
        whole = [x * 3, x + 2**35 + 1, x // 3, x % 5, -x, x**2, x.clamp(-(2**33) - 1, 2**33 + 1), x.cumsum(0), x.prod()]
        return *whole, torch.full_like(x, 2**50 + 1), x.char() * x.char(), x.to(torch.uint8) // 3

    x = torch.tensor([2**40 + 1, -(2**53) - 1, 2**62 + 3, 7, -7, 0])
    assert_same(compiled(of(arithmetic), (x,), tmp_path), of(arithmetic), x, tolerance=0)


@pytest.mark.slow
def test_a_factor_that_leaves_a_size_as_it_is_or_doubles_it(tmp_path):
    def resized(row, small, large, volume):
        last = large.permute(0, 3, 1, 2)
        pairs = [(each, "nearest") for each in (row, small, large, last, volume)]
        pairs += [(row, "linear"), (small, "bilinear"), (small, "bicubic"), (volume, "trilinear")]
        return [F.interpolate(x, scale_factor=factor, mode=mode) for x, mode in pairs for factor in (1.1, 2.1)]

    inputs = [torch.randn(shape) for shape in ((1, 2, 7), (1, 2, 7, 20), (1, 130, 7, 130), (1, 2, 7, 3, 12))]
    assert_same(compiled(of(resized), inputs, tmp_path), of(resized), *inputs)


def test_complex_quotients_of_tiny_and_huge_numbers(tmp_path):
    def quotients(z, w):
        return z / w, (1 / w) * w.abs(), (z / (2 - 1j)) / w.abs(), (z / 0j).real

    z, w = torch.randn(2, 3, dtype=torch.complex64) * torch.tensor([1e-24, 1, 1e25])
    assert_same(compiled(of(quotients), (z, w), tmp_path), of(quotients), z, w)


def test_a_scatter_leaves_what_others_read(tmp_path):
    def scatters(at, values):
        twice, places = values * 2, at + 0
        into_zeros = [torch.zeros(9).index_put([at + step], values, bool(step)) for step in range(3)]
        return *into_zeros, torch.zeros(9), twice.scatter(0, at, twice), places.scatter(0, places, places)

    inputs = torch.tensor([0, 3, 2, 1]), torch.randn(4)
    assert_same(compiled(of(scatters), inputs, tmp_path), of(scatters), *inputs)


def test_many_constants_of_bools_stay_apart(tmp_path):
    masks = [torch.rand(5, generator=torch.Generator().manual_seed(seed)) < 0.5 for seed in range(40)]
    model, x = of(lambda x: torch.stack([torch.where(each, x, 0) for each in masks])), torch.randn(5)
    assert_same(compiled(model, (x,), tmp_path), model, x)


def test_long_rows_are_sorted_and_scanned_in_loops(tmp_path):
    model = of(lambda x: (x.sort().values, x.topk(5), x.cummax(1), (1 + x / 100).cumprod(1)))
    x = torch.randn(2, 3001, generator=torch.Generator().manual_seed(0))
    assert_same(compiled(model, (x,), tmp_path), model, x)


@pytest.mark.slow
def test_a_spectrogram_and_its_inverse(tmp_path):
    def filtered(x):
        spectrum = torch.stft(x, 400, 100, window=torch.hann_window(400), return_complex=True)
        return (
            spectrum / 20,
            torch.istft(spectrum * 0.5j, 400, 100, window=torch.hann_window(400)),
            torch.fft.rfft(x) / 99,
        )

    x = torch.randn(2, 6000)
    assert_same(compiled(of(filtered), (x,), tmp_path), of(filtered), x, tolerance=1e-4)


@pytest.mark.slow
def test_dynamic_sizes(tmp_path):
    def each_kind(m, x):
        pools = (
            F.adaptive_max_pool2d(x, 3),
            F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, True),
        )
        return m.up(x), *pools, x.scatter_add(3, (x > 0).long(), x), x.cumprod(2), x.median(3).values, x.abs().lgamma()

    model = Function(each_kind, up=nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2))
    module = compiled(model, (torch.randn(2, 4, 16, 20),), tmp_path, **SIDES)
    for shape in [(3, 4, 17, 23), (1, 4, 8, 9)]:
        assert_same(module, model, torch.randn(shape), tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "total_length"), [(nn.LSTM(5, 6, 2, bidirectional=True), None), (nn.GRU(5, 6), 9)])
def test_packed_sequences(tmp_path, layer, total_length):
    def tagger(m, x, lengths):
        outputs, state = m.layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(outputs, True, -1.0, total_length), state

    model, x = Function(tagger, layer=layer), torch.randn(3, 7, 5)
    module = compiled(model, (x, torch.tensor([3, 7, 5])), tmp_path)
    for lengths in ([3, 7, 5], [2, 1, 4], [7, 7, 7]):
        assert_same(module, model, x, torch.tensor(lengths))
    with pytest.raises(sharkbench.RequestError):
        call(module, x, torch.tensor([3, 8, 5]))


@pytest.mark.slow
def test_a_crash_in_data_tiling_costs_only_that(tmp_path):
    model = Function(
        lambda m, a, b: (a[:, None, :, None] * m.weight * b[:, None, None]).sum((2, 3)), weight=torch.randn(4, 2, 3)
    )
    artifact = sharkbench.compile((model, (torch.randn(8, 2), torch.randn(8, 3))), output=tmp_path / "artifact")
    assert Manifest.open(artifact).recipe == "tuned"


@pytest.mark.parametrize(
    ("function", "recipe", "message"),
    [
        (lambda x: torch.fft.fft(x, n=4099), "tuned", r"_fft_r2c, in .* at support.py:\d+, .* prime factor 4099"),
        (lambda x: x[0, 0, :3, :3].to_sparse().to_dense(), "tuned", r"at support.py:\d+, .*sparse_coo"),
        (lambda x: torch.linalg.eigvals(x).real, "tuned", r"aten.linalg_eig, in .* at support.py:\d+"),
        (
            lambda x: F.conv_transpose2d(x.view(1, 4, 2, 2), x.view(4, 1, 2, 2), groups=4),
            "bare",
            r"with input=f32\[1,4,2,2\], .*, transposed=True, .*, groups=4\n",
        ),
    ],
)
def test_a_refusal_names_the_op_the_setting_and_the_line(tmp_path, function, recipe, message):
    with pytest.raises(StageError, match=message):
        compiled(of(function), (torch.randn(1, 1, 4, 4),), tmp_path, recipe)
