func.func @forward(%arg0: !torch.vtensor<[16,2,2],f32>, %arg1: !torch.vtensor<[2,2,2],si64>, %arg2: !torch.vtensor<[2,2,2],f32>) -> !torch.vtensor<[16,2,2],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int-3 = torch.constant.int -3
  %str = torch.constant.str "mean"
  %true = torch.constant.bool true
  %0 = torch.aten.scatter_reduce.two %arg0, %int-3, %arg1, %arg2, %str, %true : !torch.vtensor<[16,2,2],f32>, !torch.int, !torch.vtensor<[2,2,2],si64>, !torch.vtensor<[2,2,2],f32>, !torch.str, !torch.bool -> !torch.vtensor<[16,2,2],f32>
  return %0 : !torch.vtensor<[16,2,2],f32>
}
