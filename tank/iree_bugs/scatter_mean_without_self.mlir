func.func @forward(%arg0: !torch.vtensor<[2,2],si64>, %arg1: !torch.vtensor<[2,2],f32>, %arg2: !torch.vtensor<[2,11],f32>) -> !torch.vtensor<[2,11],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int-1 = torch.constant.int -1
  %str = torch.constant.str "mean"
  %false = torch.constant.bool false
  %0 = torch.aten.scatter_reduce.two %arg2, %int-1, %arg0, %arg1, %str, %false : !torch.vtensor<[2,11],f32>, !torch.int, !torch.vtensor<[2,2],si64>, !torch.vtensor<[2,2],f32>, !torch.str, !torch.bool -> !torch.vtensor<[2,11],f32>
  return %0 : !torch.vtensor<[2,11],f32>
}
