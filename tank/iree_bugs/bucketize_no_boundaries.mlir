func.func @forward(%arg0: !torch.vtensor<[2,2],f32>, %arg1: !torch.vtensor<[0],f32>) -> !torch.vtensor<[2,2],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %false = torch.constant.bool false
  %0 = torch.aten.bucketize.Tensor %arg0, %arg1, %false, %false : !torch.vtensor<[2,2],f32>, !torch.vtensor<[0],f32>, !torch.bool, !torch.bool -> !torch.vtensor<[2,2],si64>
  return %0 : !torch.vtensor<[2,2],si64>
}
