"""The translation of what ONNX's node tests leave out, set beside ONNX Runtime: old opsets, its own ops, rare settings.

To add an op: write its function in sharkbench/translation/ops/, and give it a row here.
"""

import numpy as np
import onnx
import pytest

from sharkbench.translation.table import MICROSOFT, ML, translated_ops
from tests.onnx_files.graphs import Given, assert_translated, integers, loaded, normal, one_node

F32, U8, I8, I32 = np.float32, np.uint8, np.int8, np.int32
IMAGE, TOKENS, ROWS = Given(normal(2, 4, 7, 6)), Given(normal(2, 5, 16)), Given(normal(6, 4))
BYTES, BYTE_ROWS = Given(integers(2, 4, 7, 6, high=256, dtype=U8)), Given(integers(3, 16, high=256, dtype=U8))
GRID, OUT_GRID = (F32(0.05), U8(120)), (F32(0.11), U8(100))
SIGNED = integers(16, 8, low=-128, high=128, dtype=I8)
MASK = Given(np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], I32))
STEPS, LENGTHS = Given(normal(6, 3, 4)), Given(np.array([6, 2, 4], I32))
ANGLES = np.cos(normal(12, 8)), np.sin(normal(12, 8))
TREES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
    "nodes_featureids": [0, 2, 0, 0, 0, 3, 0, 0],
    "nodes_values": [0.1, -0.3, 0.0, 0.0, 0.0, 0.2, 0.0, 0.0],
    "nodes_modes": ["BRANCH_LEQ", "BRANCH_GT", "LEAF", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 3, 0, 0, 0, 1, 0, 0],
    "nodes_falsenodeids": [2, 4, 0, 0, 0, 2, 0, 0],
}


def leaves(kind, targets, weights):
    values = {"treeids": [0, 0, 0, 1, 1], "nodeids": [2, 3, 4, 1, 2], "ids": targets, "weights": weights}
    return TREES | {f"{kind}_{name}": each for name, each in values.items()}


def layer(gates, ways=1):
    return normal(ways, 5 * gates, 4), normal(ways, 5 * gates, 5) / 2, normal(ways, 10 * gates)


def ms(op, *operands, **settings):
    return one_node(f"{MICROSOFT}.{op}", *operands, **settings)


def ml(op, *operands, **settings):
    return one_node(f"{ML}.{op}", *operands, **settings)


def resize(scales, **settings):
    return one_node("Resize", IMAGE, None, np.array([1, 1, *scales], F32), **settings)


def cached_attention(past, lengths, **settings):
    new = [Given(normal(len(lengths), 3, width)) for width in (64, 32, 32)]
    cache = [Given(normal(len(lengths), 2, past, 16)) if past else None for _ in range(2)]
    angles = ANGLES if settings.get("do_rotary") else ()
    sizes = Given(np.array(lengths, I32) - 1), I32(past + 3)
    return ms("GroupQueryAttention", *new, *cache, *sizes, *angles, num_heads=4, kv_num_heads=2, **settings)


NODES = [
    one_node("Softmax", IMAGE, opset=7),
    one_node("LogSoftmax", IMAGE, opset=11, axis=2),
    one_node("Clip", IMAGE, opset=7, min=-0.5),
    one_node("Pad", IMAGE, opset=7, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5),
    one_node("Pad", IMAGE, opset=7, pads=[0, 0, 1, 2, 0, 0, 4, 3], mode="reflect"),
    one_node("Slice", IMAGE, opset=7, starts=[1, -4], ends=[1000, -1], axes=[1, 3]),
    one_node("Slice", IMAGE, Given([5]), Given([-6]), [2], [-2]),
    one_node("Split", IMAGE, opset=7, outputs=2, axis=2, split=[3, 4]),
    one_node("Squeeze", Given(normal(1, 3, 1)), opset=7),
    one_node("Unsqueeze", ROWS, opset=7, axes=[0, 3]),
    one_node("TopK", ROWS, opset=7, outputs=2, k=2),
    one_node("ReduceSum", IMAGE, opset=7, axes=[1, 3], keepdims=0),
    one_node("ReduceMean", Given(integers(3, 4, low=-9, high=9, dtype=I32)), opset=13, axes=[1]),
    one_node("Dropout", ROWS, opset=7, ratio=0.3),
    one_node("BatchNormalization", IMAGE, *normal(3, 4), normal(4) ** 2, opset=7),
    one_node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    one_node("Upsample", IMAGE, F32([1, 1, 2, 3]), opset=9, mode="linear"),
    one_node("Resize", IMAGE, F32([1, 1, 0.6, 0.7]), opset=10),
    *(resize((2, 3), mode="linear", coordinate_transformation_mode=each) for each in ("half_pixel", "align_corners")),
    resize((2, 2), coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    resize((1.7, 0.45)),
    resize((0.5, 1.3), mode="cubic", coordinate_transformation_mode="pytorch_half_pixel"),
    one_node("Conv", IMAGE, normal(6, 2, 2, 3), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    one_node("ConvTranspose", IMAGE, normal(4, 3, 3, 4), normal(3), strides=[2, 3], pads=[0, 1, 2, 0]),
    one_node("ConvTranspose", IMAGE, normal(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    one_node("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1], ceil_mode=1),
    one_node("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    one_node("Gather", normal(5, 3), Given([[-1, 0], [-5, 4]])),
    one_node(
        "RoiAlign",
        IMAGE,
        Given(F32([[0, 1, 5, 6], [2, 2, 9, 3]])),
        Given([1, 0]),
        opset=10,
        output_height=2,
        sampling_ratio=2,
    ),
    one_node("LSTM", STEPS, *layer(4, 2), outputs=3, hidden_size=5, direction="bidirectional"),
    one_node(
        "LSTM",
        STEPS,
        *layer(4, 2),
        LENGTHS,
        None,
        None,
        normal(2, 15),
        outputs=3,
        hidden_size=5,
        direction="bidirectional",
        clip=2.0,
    ),
    one_node("GRU", STEPS, *layer(3), outputs=2, hidden_size=5, linear_before_reset=1, direction="reverse"),
    one_node(
        "GRU",
        STEPS,
        *layer(3),
        LENGTHS,
        outputs=2,
        hidden_size=5,
        activations=["HardSigmoid", "Tanh"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    one_node("RNN", STEPS, *layer(1), outputs=2, hidden_size=5, activations=["Relu"]),
    one_node("SimplifiedLayerNormalization", TOKENS, normal(16), opset=14),
    *(ms(name, TOKENS) for name in ("Gelu", "QuickGelu")),
    *(ms(name, TOKENS, normal(16)) for name in ("BiasGelu", "FastGelu")),
    ms("FusedConv", IMAGE, normal(4, 4, 1, 1), normal(4), IMAGE, activation="Clip", activation_params=[0.0, 6.0]),
    ms("FusedConv", IMAGE, normal(4, 4, 3, 3), activation="HardSigmoid", activation_params=[0.1, 0.4]),
    ms("FusedGemm", ROWS, normal(5, 4), normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    ms("FusedMatMul", TOKENS, Given(normal(7, 2, 16)), alpha=0.5, transB=1, transBatchB=1),
    ms("TransposeMatMul", ROWS, normal(6, 3), transA=1),
    ms("SkipLayerNormalization", TOKENS, Given(normal(2, 5, 16)), *normal(3, 16)),
    ms("SkipSimplifiedLayerNormalization", TOKENS, Given(normal(2, 5, 16)), normal(16)),
    ms(
        "EmbedLayerNormalization",
        Given(integers(2, 5, dtype=I32)),
        MASK,
        normal(4, 8),
        normal(9, 8),
        normal(2, 8),
        *normal(2, 8),
        MASK,
        outputs=3,
    ),
    ms("Attention", TOKENS, normal(16, 48) / 4, normal(48), MASK, num_heads=2),
    ms(
        "Attention",
        TOKENS,
        normal(16, 48) / 4,
        normal(48),
        Given(I32([3, 5])),
        None,
        Given(normal(1, 2, 5, 5)),
        num_heads=2,
    ),
    ms(
        "Attention",
        TOKENS,
        normal(16, 48) / 4,
        normal(48),
        None,
        Given(normal(2, 2, 2, 3, 8)),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    ms(
        "QAttention",
        Given(integers(2, 5, 16, high=256, dtype=U8)),
        np.tile(SIGNED, 6),
        normal(48),
        F32(0.01),
        F32(0.01),
        MASK,
        U8(128),
        I8(0),
        num_heads=2,
    ),
    ms("MultiHeadAttention", TOKENS, *map(Given, normal(2, 2, 5, 16)), normal(48), MASK, num_heads=4, scale=0.3),
    ms("MultiHeadAttention", TOKENS, *map(Given, normal(2, 2, 5, 16)), num_heads=4, unidirectional=1),
    ms("RotaryEmbedding", TOKENS, Given(integers(2, 5, high=12)), *ANGLES, interleaved=1),
    cached_attention(0, [3, 3], do_rotary=1),
    cached_attention(4, [7], do_rotary=1, local_window_size=3, outputs=3),
    ms(
        "MatMulNBits",
        Given(normal(3, 40)),
        integers(6, 3, 8, high=256, dtype=U8),
        normal(18),
        K=40,
        N=6,
        bits=4,
        block_size=16,
        accuracy_level=4,
    ),
    ms(
        "MatMulNBits",
        Given(normal(3, 48)),
        integers(6, 3, 8, high=256, dtype=U8),
        normal(18),
        integers(12, high=256, dtype=U8),
        K=48,
        N=6,
        bits=4,
        block_size=16,
    ),
    ms(
        "GatherBlockQuantized",
        integers(5, 16, high=256, dtype=U8),
        Given([[4, 0]]),
        normal(5, 2),
        block_size=16,
        opset=21,
    ),
    ms("MatMulIntegerToFloat", BYTE_ROWS, SIGNED, F32(0.02), normal(8), U8(3), np.zeros(8, I8), normal(8)),
    ms("DynamicQuantizeMatMul", TOKENS, SIGNED, F32(0.01), I8(0)),
    ms(
        "QEmbedLayerNormalization",
        Given(integers(2, 5, dtype=I32)),
        MASK,
        *(integers(*shape, high=256, dtype=U8) for shape in ((4, 8), (9, 8), (2, 8), (8,), (8,))),
        MASK,
        *[F32(0.02)] * 5,
        *[U8(128)] * 5,
        outputs=2,
    ),
    ms(
        "DynamicQuantizeLSTM",
        STEPS,
        *(integers(2, rows, 20, low=-64, high=64, dtype=I8) for rows in (4, 5)),
        normal(2, 40),
        *[None] * 4,
        *[F32([0.01, 0.02]), I8([0, 0])] * 2,
        outputs=3,
        hidden_size=5,
        direction="bidirectional",
    ),
    ms("DequantizeLinear", BYTES, *GRID),
    ms("QuantizeLinear", IMAGE, *GRID),
    ms("QGemm", BYTE_ROWS, *GRID, SIGNED, F32(0.001), I8(0), integers(8, high=999, dtype=I32), *OUT_GRID),
    *(ms(f"QLinear{name}", BYTES, *GRID, BYTES, *OUT_GRID, F32(0.3), U8(90)) for name in ("Add", "Mul")),
    *(ms(f"QLinear{name}", BYTES, *GRID, *OUT_GRID) for name in ("Sigmoid", "LeakyRelu")),
    ms("QLinearGlobalAveragePool", BYTES, *GRID, *OUT_GRID, channels_last=1),
    ms("QLinearAveragePool", BYTES, *GRID, *OUT_GRID, kernel_shape=[2, 2]),
    ms("QLinearConcat", *OUT_GRID, BYTES, *GRID, BYTES, *OUT_GRID, axis=1),
    ms("QLinearWhere", Given(normal(6) > 0), BYTES, *GRID, BYTES, *OUT_GRID, *GRID),
    ml("Scaler", ROWS, offset=[1.0, 2, 3, 4], scale=[0.5, 1, 2, 3]),
    *(ml("Normalizer", ROWS, norm=name) for name in ("L1", "L2", "MAX")),
    ml("Binarizer", ROWS, threshold=0.2),
    ml("Imputer", Given(F32([[0, 2], [3, 0]])), imputed_value_floats=[7.0, 8.0]),
    ml("ArrayFeatureExtractor", ROWS, [3, 1]),
    ml("LinearRegressor", ROWS, coefficients=normal(8).tolist(), intercepts=[1.0, 2.0], targets=2),
    ml(
        "LinearClassifier",
        ROWS,
        outputs=2,
        coefficients=normal(12).tolist(),
        intercepts=[1.0, 2.0, 0.0],
        classlabels_ints=[7, 8, 9],
        post_transform="SOFTMAX",
    ),
    ml(
        "TreeEnsembleRegressor",
        ROWS,
        n_targets=2,
        base_values=[1.0, 2.0],
        **leaves("target", [0, 0, 0, 1, 1], [1.0, 2, 3, 4, 5]),
    ),
    ml(
        "TreeEnsembleClassifier",
        ROWS,
        outputs=2,
        classlabels_int64s=[4, 5, 6],
        **leaves("class", [0, 1, 2, 1, 0], [0.5, 0.4, 0.6, 0.3, 0.2]),
    ),
    ml(
        "TreeEnsembleClassifier",
        ROWS,
        outputs=2,
        classlabels_int64s=[0, 1],
        **leaves("class", [0] * 5, [0.5, 0.1, 0.4, 0.3, 0.05]),
    ),
    ml(
        "TreeEnsembleClassifier",
        ROWS,
        outputs=2,
        classlabels_int64s=[0, 1],
        post_transform="LOGISTIC",
        base_values=[0.2],
        **leaves("class", [0] * 5, [0.5, -1.1, 0.4, -0.3, 0.05]),
    ),
]
softmax = ms("QLinearSoftmax", BYTES, *GRID, F32(1 / 256), U8(0))
softmax[0].graph.node[0].attribute.append(onnx.helper.make_attribute("opset", 13))
NODES.append(softmax)


@pytest.mark.parametrize(("model", "inputs"), NODES, ids=[each[0].graph.node[0].op_type for each in NODES])
def test_an_op_gives_what_onnx_runtime_gives(tmp_path, model, inputs):
    rounds = model.graph.node[0].op_type.startswith(("QLinear", "QGemm"))
    assert_translated(loaded(tmp_path, model, inputs), tolerance=1e-4, steps=int(rounds))


def test_every_op_outside_the_standard_has_a_row():
    tested = {(each.graph.node[0].domain, each.graph.node[0].op_type) for each, _ in NODES}
    # ONNX Runtime has this one only for GPUs.
    assert {each for each in translated_ops() if each[0]} - tested == {(MICROSOFT, "GroupNorm")}
