func.func @forward(%arg0: !torch.vtensor<[2,2,2,2,2],si32>, %arg1: !torch.vtensor<[],si64>) -> !torch.vtensor<[2,2,2,2,2],si32> attributes {torch.assume_strict_symbolic_shapes} {
  %str = torch.constant.str "floor"
  %0 = torch.aten.div.Tensor_mode %arg0, %arg1, %str : !torch.vtensor<[2,2,2,2,2],si32>, !torch.vtensor<[],si64>, !torch.str -> !torch.vtensor<[2,2,2,2,2],si32>
  return %0 : !torch.vtensor<[2,2,2,2,2],si32>
}
