"""Small MLIR programs with their data."""

import ml_dtypes
import numpy as np

NAN, INF, BF16 = np.nan, np.inf, ml_dtypes.bfloat16
X = np.array([1, -2, 3, 4], "float32")
SQUARE = """func.func @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
# Its product needs 64 bits, so this flag makes it wrong.
NARROWING = "--iree-input-demote-i64-to-i32"
WIDE_PRODUCT = """func.func @unused(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
func.func @main(%x: tensor<4xi32>, %f: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %one = arith.constant 1.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %ones = linalg.fill ins(%one : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %other = math.exp %f : tensor<4xf32>
  %doubled = arith.addi %x, %x : tensor<4xi32>
  %wide = arith.extsi %doubled : tensor<4xi32> to tensor<4xi64>
  %product = arith.muli %wide, %wide : tensor<4xi64>
  %float = arith.sitofp %product : tensor<4xi64> to tensor<4xf32>
  %sum = arith.addf %float, %ones : tensor<4xf32>
  return %other, %sum : tensor<4xf32>, tensor<4xf32>
}
"""
LARGE = np.array([100_000, 3, -70_000, 500_000], "int32")
WIDE_DATA = {"input0": LARGE, "input1": X, "output0": np.exp(X), "output1": (2.0 * LARGE) ** 2 + 1}

TYPES = """module @named {
  util.global private mutable @count = dense<0> : tensor<i32>
  util.func public @counted() -> tensor<i32> {
    %one = arith.constant dense<1> : tensor<i32>
    %before = util.global.load @count : tensor<i32>
    %after = arith.addi %before, %one : tensor<i32>
    util.global.store %after, @count : tensor<i32>
    util.return %after : tensor<i32>
  }
  func.func @"by.value"(%f: f32, %n: index, %b: i1, %h: f16, %c: i8) -> (f32, index, i1, f16, i8) {
    %g = arith.addf %f, %f : f32
    return %g, %n, %b, %h, %c : f32, index, i1, f16, i8
  }
  func.func @floats(%b: tensor<?x?xbf16>, %h: tensor<2xf16>, %d: tensor<f64>, %f: tensor<3xf32>)
      -> (tensor<?x?xbf16>, tensor<2xf16>, tensor<f64>, tensor<3xf32>) {
    %0 = arith.addf %b, %b : tensor<?x?xbf16>
    %1 = arith.negf %h : tensor<2xf16>
    %2 = arith.addf %d, %d : tensor<f64>
    %3 = arith.addf %f, %f : tensor<3xf32>
    return %0, %1, %2, %3 : tensor<?x?xbf16>, tensor<2xf16>, tensor<f64>, tensor<3xf32>
  }
  func.func @others(%b: tensor<2xi1>, %i: tensor<2xi8>, %u: tensor<2xui8>, %c: tensor<2xcomplex<f32>>,
      %view: !hal.buffer_view) -> (tensor<2xi1>, tensor<2xi8>, tensor<2xui8>, tensor<2xcomplex<f32>>, !hal.buffer_view) {
    %0 = arith.addi %i, %i : tensor<2xi8>
    return %b, %0, %u, %c, %view : tensor<2xi1>, tensor<2xi8>, tensor<2xui8>, tensor<2xcomplex<f32>>, !hal.buffer_view
  }
}
"""  # noqa: E501


def call(prefix, inputs, outputs):
    roles = {"input": inputs, "output": outputs}
    return {f"{prefix}{role}{index}": each for role, own in roles.items() for index, each in enumerate(own)}


def _floats(rows):
    given = [np.full((rows, 2), 1.5, BF16), np.float16([1, 2]), np.float64(1e200), np.float32([NAN, -INF, 1])]
    return given, [given[0] * BF16(2), -given[1], given[2] * 2, given[3] * 2]


_SCALARS = [np.int64(2**40), np.True_, np.float16(1.5), np.int8(-3)]
_OTHERS = [np.uint8([200, 1]), np.complex64([1 + 2j, 3]), X]
TYPES_DATA = (
    call("counted.", [], [np.int32(1)])
    | call("by.value.", [np.float32(0.1), *_SCALARS], [np.float32(0.2), *_SCALARS])
    | call("floats.1.", *_floats(1))
    | call("floats.2.", *_floats(3))
    | call("others.", [[True, False], np.int8([100, 1]), *_OTHERS], [[True, False], np.uint8([200, 2]), *_OTHERS])
)
VTENSOR = "!torch.vtensor<[4],f32>"
DIALECTS = {
    "torch": f"""func.func @main(%x: {VTENSOR}) -> {VTENSOR} {{
  %y = torch.aten.mul.Tensor %x, %x : {VTENSOR}, {VTENSOR} -> {VTENSOR}
  return %y : {VTENSOR}
}}""",
    "onnx": f"""func.func @graph(%x: {VTENSOR}) -> {VTENSOR} attributes {{torch.onnx_meta.opset_version = 17 : si64}} {{
  %y = torch.operator "onnx.Mul"(%x, %x) : ({VTENSOR}, {VTENSOR}) -> {VTENSOR}
  return %y : {VTENSOR}
}}""",
    "stablehlo": SQUARE.replace("arith.mulf", "stablehlo.multiply"),
    "tosa": """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %y = tosa.mul %x, %x, %shift : (tensor<4xf32>, tensor<4xf32>, tensor<1xi8>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}""",
}
SQUARE_DATA = call("", [X], [X * X])


def write_mlir(path, text=SQUARE, arrays=SQUARE_DATA):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if arrays:
        np.savez(path.with_suffix(".npz"), **arrays)
    return path
