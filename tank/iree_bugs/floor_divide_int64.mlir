func.func @forward(%arg0: !torch.vtensor<[1,2,2,2],si64>, %arg1: !torch.vtensor<[1,2,2,2],si64>) -> !torch.vtensor<[1,2,2,2],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %str = torch.constant.str "floor"
  %0 = torch.aten.div.Tensor_mode %arg1, %arg0, %str : !torch.vtensor<[1,2,2,2],si64>, !torch.vtensor<[1,2,2,2],si64>, !torch.str -> !torch.vtensor<[1,2,2,2],si64>
  return %0 : !torch.vtensor<[1,2,2,2],si64>
}
