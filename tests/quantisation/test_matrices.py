"""What the quantiser makes of a matrix, and which matrices get more bits. Nothing here is compiled."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sharkbench.core.precision import INT4_WEIGHTS
from sharkbench.measure.divergence import Divergence
from sharkbench.quantisation.blocks import as_saved, quantised
from sharkbench.quantisation.matrices import quantise_matrices
from tests.quantised import on_grid


def values_of(matrix, like):
    matrix.dequantise_into(values := torch.empty_like(like))
    return values


def error_of(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def quantised_model(model, x):
    return quantise_matrices(dict(model.named_parameters()), [lambda: model(x)], INT4_WEIGHTS)


@pytest.mark.parametrize("size", INT4_WEIGHTS.blocks)
@pytest.mark.parametrize(("bits", "most"), [(4, 0.11), (5, 0.056), (6, 0.028)])
def test_each_bit_halves_the_error_even_beside_outliers(bits, most, size):
    weight = torch.randn(50, 256) * torch.where(torch.rand(50, 256) < 0.01, 10, 1)
    matrix = quantised(weight, torch.randn(256).sign(), size, bits)
    assert most / 2 < error_of(values_of(matrix, weight), weight) < most
    assert matrix.words.nbytes * 8 == bits * weight.numel()


@pytest.mark.parametrize("bits", INT4_WEIGHTS.widths)
def test_a_matrix_that_was_saved_on_a_symmetric_grid_loses_nothing(bits):
    on_grid(weight := torch.empty(40, 128), bits, symmetric=True)
    weight[7] = 0
    matrix = as_saved(weight, INT4_WEIGHTS)
    assert (matrix.bits, torch.equal(values_of(matrix, weight), weight)) == (bits, True)
    weight[0, 5] *= 1.001
    assert as_saved(weight, INT4_WEIGHTS) is None


def test_the_spare_bits_go_where_the_answer_is_most_sensitive():
    class Branches(nn.ModuleList):
        def forward(self, x):
            return sum(layer(x) * weight for layer, weight in zip(self, (1, 1, 30, 1), strict=True))

    made = quantised_model(Branches(nn.Linear(64, 64) for _ in range(4)), torch.randn(32, 64))
    bits = [each.matrix.bits for each in made.values()]
    assert bits[2] == 6
    assert np.mean(bits) <= 4 + INT4_WEIGHTS.spare_bits


def test_smoothing_spares_the_channels_whose_activations_are_large():
    layer, x = nn.Linear(256, 64, bias=False).requires_grad_(False), torch.randn(200, 256)
    x[:, ::40] *= 30
    (made,) = quantised_model(layer, x).values()
    plain = quantised(layer.weight, torch.ones(256), 128, made.matrix.bits)
    errors = [error_of(F.linear(x, values_of(each, layer.weight)), layer(x)) for each in (made.matrix, plain)]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("scale", [1e-7, 1e6])
def test_scales_of_16_bits_hold_weights_of_any_size(scale):
    layer = nn.Linear(64, 32).requires_grad_(False)
    layer.weight *= scale
    (made,) = quantised_model(layer, torch.randn(50, 64)).values()
    assert error_of(values_of(made.matrix, layer.weight), layer.weight) < 0.12


def test_the_divergence_and_the_perplexities_are_pytorchs():
    reference, tokens, divergence = torch.randn(20, 50) * 3, torch.randint(50, (20,)), Divergence()
    logits = reference + torch.randn(20, 50) + 100
    for row in zip(logits.numpy(), reference.numpy(), tokens.tolist(), strict=True):
        divergence.add(*row)
    loss = divergence.loss(is_text=True)
    wanted = [
        F.kl_div(logits.log_softmax(1), reference.softmax(1), reduction="batchmean"),
        *(F.cross_entropy(each, tokens).exp() for each in (logits, reference)),
        (logits.argmax(1) == reference.argmax(1)).float().mean(),
    ]
    found = [loss.kl_divergence, loss.perplexity, loss.reference_perplexity, loss.top_agreement]
    np.testing.assert_allclose(found, wanted, rtol=1e-4)
