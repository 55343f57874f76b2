func.func @forward(%arg0: !torch.vtensor<[1,2,1,2],ui8>) -> !torch.vtensor<[1,2,1,1],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %int-1 = torch.constant.int -1
  %0 = torch.prim.ListConstruct %int-1 : (!torch.int) -> !torch.list<int>
  %true = torch.constant.bool true
  %none = torch.constant.none
  %1 = torch.aten.sum.dim_IntList %arg0, %0, %true, %none : !torch.vtensor<[1,2,1,2],ui8>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[1,2,1,1],si64>
  return %1 : !torch.vtensor<[1,2,1,1],si64>
}
