func.func @forward(%arg0: !torch.vtensor<[8,2],si64>) -> !torch.vtensor<[8],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %false = torch.constant.bool false
  %none = torch.constant.none
  %dims = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.mul.Scalar %arg0, %int0 : !torch.vtensor<[8,2],si64>, !torch.int -> !torch.vtensor<[8,2],si64>
  %1 = torch.aten.add.Scalar %0, %int1, %int1 : !torch.vtensor<[8,2],si64>, !torch.int, !torch.int -> !torch.vtensor<[8,2],si64>
  %2 = torch.aten.sum.dim_IntList %1, %dims, %false, %none : !torch.vtensor<[8,2],si64>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[8],si64>
  return %2 : !torch.vtensor<[8],si64>
}
