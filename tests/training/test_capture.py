"""A Program trains as its module does in plain PyTorch, or the module is refused."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import ks_2samp
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint
from torchvision.ops import StochasticDepth

from sharkbench.core.recipe import Tuning
from sharkbench.errors import RequestError, StageError
from sharkbench.scenarios.training.randomness import SeededDraws
from sharkbench.sources.modules.pickling import send_to_file
from tests.support import Function, compile_in, verdict_on
from tests.training.support import golden_and_program, training_of, verdict_in_pytorch

IDS, OFFSETS = torch.tensor([1, 2, 2, 0, 4, 3, 1]), torch.tensor([0, 3, 3, 5])


def passing_program(module, scratch, **options):
    golden, program = golden_and_program(training_of(module, (torch.randn(4, 3),), **options), scratch)
    verdict = verdict_in_pytorch(program, golden)
    assert verdict.fault is None and verdict.check.conclusive
    return program


def test_the_program_keeps_a_models_own_backward_and_its_noise(tmp_path):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: -2 * gradient)

    def forward(m, x):
        h = Reversed.apply(m.first(x)) + torch.randn(4, 8) + m.first(x).detach()
        return m.second(F.dropout(h, 0.5, m.training)).square().mean()

    program = passing_program(Function(forward, first=nn.Linear(3, 8), second=nn.Linear(8, 2)), tmp_path)
    assert list(program.signature.entry_points) == ["train_step", "train_step_with_dropout"]


def test_only_what_adds_randomness_is_a_rate_of_dropout():
    def forward(m, x):
        h = m.path(F.dropout(m.layer(x), m.attn_drop, m.training)) * (torch.rand(x.shape) >= m.drop_mask)
        return m.plain(h).square().mean() + m.drop_penalty * m.layer.weight.square().sum()

    layers = {"layer": nn.Linear(3, 3), "plain": nn.Dropout(0.1), "path": StochasticDepth(0.2, "row")}
    module = Function(forward, attn_drop=0.1, drop_mask=0.3, drop_penalty=0.5, **layers)
    found = {(type(layer).__name__, name) for layer, name in training_of(module, (torch.randn(4, 3),)).rates}
    assert found == {("Dropout", "p"), ("StochasticDepth", "p"), ("Function", "attn_drop"), ("Function", "drop_mask")}


def test_checkpointing_repeats_a_layer_with_this_steps_weights_and_draws(tmp_path):
    def forward(m, x):
        return m.last(checkpoint(m.inner, m.dropout(x), use_reentrant=False)).square().mean()

    inner = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.GELU(), nn.Linear(8, 8), nn.Tanh())
    module = Function(forward, inner=inner, dropout=nn.Dropout(0.2), last=nn.Linear(8, 1))
    passing_program(module, tmp_path, optimizer="sgd", learning_rate=0.1)


def test_a_gradients_hook_reaches_the_worker_and_the_program(tmp_path):
    module = Function(lambda m, x: m.layer(x).square().mean(), layer=nn.Linear(3, 2))
    module.layer.weight.register_hook(lambda gradient: gradient * torch.tensor([1.0, 0, 2]))
    send_to_file(module, tmp_path / "module")
    copied = pickle.loads((tmp_path / "module").read_bytes())
    copied(torch.randn(4, 3)).backward()
    assert copied.layer.weight.grad.any(0).tolist() == [True, False, True]
    passing_program(copied, tmp_path)
    copied.layer.bias.register_post_accumulate_grad_hook(print)
    with pytest.raises(RequestError, match=r"the hook on layer\.bias"):
        passing_program(copied, tmp_path)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_writes_into_views(tmp_path, order):
    def forward(m, x):
        h = m.layer(x).view(4, 3, 5).permute(order)
        scanned, state = torch.zeros_like(h), 0
        for step in range(h.shape[1]):
            scanned[:, step] = state = (state + h[:, step]).tanh()
        scanned[1:, :, ::2] *= 3
        return (scanned.sin() * torch.arange(h.shape[-1])).mean()

    golden, program = golden_and_program(
        training_of(Function(forward, layer=nn.Linear(3, 15)), (torch.randn(4, 3),)), tmp_path
    )
    assert verdict_on(compile_in(tmp_path, program, golden, Tuning())).fault is None


def test_bags_of_embeddings_and_weight_norm(tmp_path):
    def forward(m, x):
        weighted = m.sums(IDS, OFFSETS, m.line(x.T[None]).flatten()[:7])
        return (m.layer(x) * m.means(IDS, OFFSETS) + weighted + m.means(IDS[:4, None].expand(4, 2))).square().mean()

    bags = {"sums": nn.EmbeddingBag(5, 6, mode="sum"), "means": nn.EmbeddingBag(5, 6, padding_idx=4)}
    normed = {"layer": weight_norm(nn.Linear(3, 6)), "line": weight_norm(nn.Conv1d(3, 4, 2), dim=2)}
    passing_program(Function(forward, **bags, **normed), tmp_path)


@pytest.mark.parametrize(
    ("forward", "error", "words"),
    [
        (lambda m, x: m.layer(x), RequestError, "needs a loss"),
        (lambda m, x: m.layer(x).detach().sum(), RequestError, "nothing to train"),
        (lambda m, x: m.layer(x).sum() + torch.poisson(x.abs()).sum(), RequestError, "poisson"),
        (lambda m, x: (m.layer(x) * 0).sqrt().sum(), StageError, "NaN or infinite"),
        (lambda m, x: m.layer(x).sum() if x.sum() < 1e3 else x.sum(), StageError, "branches on a tensor's value"),
        (lambda m, x: m.norm(x).sum(), StageError, r"In norm \(BatchNorm1d\).* momentum"),
        (lambda m, x: F.embedding_bag(IDS[:3], m.layer.weight, OFFSETS[:1], mode="max").sum(), RequestError, "mean"),
        (lambda m, x: checkpoint(m.layer, x * m.norm.weight, use_reentrant=True).sum(), RequestError, "use_reentrant"),
    ],
)
def test_a_module_that_cannot_train(tmp_path, forward, error, words):
    with pytest.raises(error, match=words):
        passing_program(Function(forward, layer=nn.Linear(3, 3), norm=nn.BatchNorm1d(3, momentum=None)), tmp_path)


def test_a_view_of_a_weight_from_before_the_step_is_refused(tmp_path):
    view = (layer := nn.Linear(3, 3)).weight.detach()[0]
    with pytest.raises(RequestError, match=r"also reads layer\.weight"):
        passing_program(Function(lambda m, x: (m.layer(x) - view).square().mean(), layer=layer), tmp_path)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.exponential_(2),
        lambda x: x.normal_(1, 3),
        lambda x: x.uniform_(-1, 5),
        lambda x: F.dropout(x, 0.3),
        torch.rand_like,
    ],
)
def test_a_hashed_draw_has_pytorchs_distribution(draw):
    with SeededDraws(nn.Identity(), torch.tensor(0), torch.tensor(0), drops=True):
        ours = draw(torch.ones(20_000))
    assert ks_2samp(ours, draw(torch.ones(20_000))).statistic < 0.02


@pytest.mark.slow
def test_rows_that_a_mask_picks(tmp_path):
    def forward(m, x, labels):
        return F.cross_entropy(m.head(m.norm(m.first(x)[labels > 0]).tanh()), labels[labels > 0])

    module = Function(forward, first=nn.Linear(3, 8), norm=nn.LayerNorm(8), head=nn.Linear(8, 4))
    golden, program = golden_and_program(training_of(module, (torch.randn(12, 3), torch.arange(12) % 4)), tmp_path)
    assert verdict_on(compile_in(tmp_path, program, golden, Tuning())).fault is None
