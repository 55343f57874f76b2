"""Training steps of small modules, built in this process."""

import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from torch import nn

from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.core.state import RESET
from sharkbench.frontend.lower import lower
from sharkbench.scenarios import TRAINING
from sharkbench.scenarios.training.check import check
from sharkbench.sources.modules.loading import workload_of
from sharkbench.triage.editing import Editor
from sharkbench.triage.values.reading import read_program
from sharkbench.workloads.boundary import to_arrays
from tests import layers
from tests.layers import BATCHES, CHANNELS, SIZES, Layer, drawn, pairs, trained
from tests.support import Function, new_folder


def training_of(module, inputs, **options):
    case = Case("test", mode="train", **options)
    return TRAINING.workload(workload_of((module, inputs), case), case)


def training_of_all(recipes, **options):
    """Each layer's inputs are scaled parameters, so that their gradients are judged too."""
    torch.manual_seed(0)
    made = [make(*values) for make, values in recipes]
    modules = nn.ModuleList(Function(layer.function, **layer.parts) for layer in made)
    inputs = nn.ModuleList(nn.ParameterList(map(torch.randn, layer.shapes)) for layer in made)
    weights = [torch.randn_like(each(*own)) for each, own in zip(modules, inputs, strict=True)]

    def forward(module, scale):
        parts = zip(module.all, module.inputs, weights, strict=True)
        return sum((each(*(x * scale for x in own)) * weight).mean() for each, own, weight in parts) + 10

    return training_of(Function(forward, all=modules, inputs=inputs), (torch.tensor([1.1]),), **options)


def golden_and_program(workload, scratch, recipe="tuned", disabled=()):
    program = lower(TRAINING.entry_points(workload), recipe, disabled)
    TRAINING.write_golden(folder := new_folder(scratch), workload, None)
    return Golden.open(folder), program


def in_pytorch(program):
    """Calls a Program op by op, which is much quicker than compiling it."""
    read, made = read_program(Editor(program.mlir), program.weights, program.signature), []

    def call(entry_point, inputs):
        made[:] = [] if entry_point == RESET else [*made, (entry_point, inputs)]
        return to_arrays(read.run(made)) if made else {}

    return call


def verdict_in_pytorch(program, golden):
    return check(in_pytorch(program), golden, with_dropout=True)


@drawn(SIZES, SIZES, CHANNELS, st.booleans(), st.booleans())
def matmuls(rows, depth, columns, turns_first, turns_second):
    shapes = (rows, depth)[:: -1 if turns_first else 1], (depth, columns)[:: -1 if turns_second else 1]
    return Layer(lambda _, a, b: (a.T if turns_first else a) @ (b.T if turns_second else b), list(shapes))


@drawn(st.sampled_from([2, 37, 700]), CHANNELS, pairs(1, 9), st.booleans())
def embeddings(count, width, shape, is_tied):
    ids = torch.randint(count, shape)

    def forward(module):
        rows = module.table(ids)
        return rows @ module.table.weight.T if is_tied else rows

    return Layer(forward, [], {"table": nn.Embedding(count, width, padding_idx=1)})


@drawn(
    BATCHES,
    st.integers(1, 2),
    st.integers(1, 3),
    SIZES,
    SIZES,
    st.sampled_from([1, 5, 16, 26, 64, 80]),
    st.sampled_from([None, "causal", "mask"]),
)
def attentions(batch, heads, sharing, queries, keys, depth, masking):
    mask = torch.rand(batch, 1, queries, keys) > 0.3 if masking == "mask" else None

    def forward(_, *operands):
        query, key, value = (each.transpose(1, 2) for each in operands)
        return F.scaled_dot_product_attention(query, key, value, mask, is_causal=masking == "causal", enable_gqa=True)

    return Layer(forward, [(batch, queries, heads * sharing, depth), *[(batch, keys, heads, depth)] * 2])


@drawn(st.sampled_from([3, 17, 151]), CHANNELS | st.just(4099), st.sampled_from(["mean", "sum", "none"]), st.booleans())
def losses(rows, classes, reduction, is_weighted):
    labels = torch.randint(classes, (rows,)).index_fill(0, torch.tensor(1), -100)
    weights = torch.rand(classes) + 0.1 if is_weighted else None
    return Layer(lambda _, x: F.cross_entropy(3 * x, labels, weights, reduction=reduction), [(rows, classes)])


@drawn(st.sampled_from([5, 67, 301]), st.sampled_from([8, 19, 70]), st.integers(0, 3), st.booleans())
def norms(rows, channels, kind, is_affine):
    if not kind:
        return layers.ended(trained(nn.LayerNorm(channels, 1e-3, is_affine)), (2, rows, channels), (False, None))
    norm = trained((nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d)[kind - 1](channels, affine=is_affine))
    shape = [(rows, channels), (3, channels, rows), (2, channels, 3, rows)][kind - 1]
    return Layer(lambda m, x: m.norm(x + 3), [shape], {"norm": norm})


@drawn(st.sampled_from([2, 31, 301]), st.sampled_from([8, 19, 151]), st.sampled_from(list(layers.ACTIVATIONS)))
def gated(rows, columns, activation):
    def forward(_, x, gate, gain):
        return layers.ACTIVATIONS[activation](gate) * x * x.pow(2).mean(-1, keepdim=True).rsqrt() * gain

    return Layer(forward, [(rows, columns), (rows, columns), (columns,)])


# For each rewrite of a training step, layers that it must take.
STRATEGIES = {
    "pack_each_step": matmuls | layers.linears,
    "convolve_each_step": layers.convolutions | layers.depthwise | layers.three_by_threes,
    "pool_backward": layers.max_pools,
    "embedding_backward": embeddings,
    "fuse_attention_backward": attentions,
    "fuse_cross_entropy": losses,
    "spell_out_norms": norms,
    "fuse_pointwise": gated,
}
