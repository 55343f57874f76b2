func.func @forward(%arg0: !torch.vtensor<[8,2],i1>, %arg1: !torch.vtensor<[8,1],f32>) -> !torch.vtensor<[8],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int1 = torch.constant.int 1
  %false = torch.constant.bool false
  %none = torch.constant.none
  %dims = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.where.self %arg0, %arg1, %arg1 : !torch.vtensor<[8,2],i1>, !torch.vtensor<[8,1],f32>, !torch.vtensor<[8,1],f32> -> !torch.vtensor<[8,2],f32>
  %1 = torch.aten.sum.dim_IntList %0, %dims, %false, %none : !torch.vtensor<[8,2],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[8],f32>
  return %1 : !torch.vtensor<[8],f32>
}
