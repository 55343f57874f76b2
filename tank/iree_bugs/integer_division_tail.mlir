func.func @forward(%arg0: !torch.vtensor<[17,17,17],si64>, %arg1: !torch.vtensor<[17,17,17],si64>) -> !torch.vtensor<[17,17,17],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %str = torch.constant.str "trunc"
  %0 = torch.aten.div.Tensor_mode %arg0, %arg1, %str : !torch.vtensor<[17,17,17],si64>, !torch.vtensor<[17,17,17],si64>, !torch.str -> !torch.vtensor<[17,17,17],si64>
  return %0 : !torch.vtensor<[17,17,17],si64>
}
