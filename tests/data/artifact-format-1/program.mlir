#loc2 = loc("the model")
module {
  util.global private @w.0.weight = #flow.parameter.named<"model"::"w.0.weight"> : tensor<3x5xf32> loc(#loc3)
  func.func @forward(%arg0: !torch.vtensor<[2,5],f32> loc("the model")) -> !torch.vtensor<[2,3],f32> attributes {torch.assume_strict_symbolic_shapes} {
    %w.0.weight = util.global.load @w.0.weight : tensor<3x5xf32> loc(#loc3)
    %0 = torch_c.from_builtin_tensor %w.0.weight : tensor<3x5xf32> -> !torch.vtensor<[3,5],f32> loc(#loc3)
    %1 = torch.vtensor.literal(dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>) : !torch.vtensor<[3],f32> loc(#loc3)
    %none = torch.constant.none loc(#loc3)
    %str = torch.constant.str "x" loc(#loc3)
    %2 = torch.operator "torch.sharkbench.linear"(%arg0, %0, %1, %none, %str) : (!torch.vtensor<[2,5],f32>, !torch.vtensor<[3,5],f32>, !torch.vtensor<[3],f32>, !torch.none, !torch.str) -> !torch.vtensor<[2,3],f32>  loc(#loc3)
    %3 = torch.vtensor.literal(dense_resource<torch_tensor_3_torch.float32_1> : tensor<3xf32>) : !torch.vtensor<[3],f32> loc(#loc4)
    %4 = torch.vtensor.literal(dense_resource<torch_tensor_3_torch.float32_2> : tensor<3xf32>) : !torch.vtensor<[3],f32> loc(#loc4)
    %float1.000000e-05 = torch.constant.float 1.000000e-05 loc(#loc4)
    %5 = torch.operator "torch.sharkbench.layer_norm"(%2, %3, %4, %float1.000000e-05) : (!torch.vtensor<[2,3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.float) -> !torch.vtensor<[2,3],f32>  loc(#loc4)
    return %5 : !torch.vtensor<[2,3],f32> loc(#loc2)
  } loc(#loc2)
} loc(#loc)
#loc = loc(unknown)
#loc1 = loc("boundary.py":35:0)
#loc3 = loc("0 (Linear)"(#loc1))
#loc4 = loc("1 (LayerNorm)"(#loc1))

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_3_torch.float32: "0x040000003CB6873CDE0A353EA563893E",
      torch_tensor_3_torch.float32_1: "0x040000000000803F0000803F0000803F",
      torch_tensor_3_torch.float32_2: "0x04000000000000000000000000000000"
    }
  }
#-}
