func.func @forward(%arg0: !torch.vtensor<[5,7],f32>) -> !torch.vtensor<[5,5],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int1 = torch.constant.int 1
  %false = torch.constant.bool false
  %none = torch.constant.none
  %dims = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.sum.dim_IntList %arg0, %dims, %false, %none : !torch.vtensor<[5,7],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[5],f32>
  %1 = torch.aten.unsqueeze %0, %int1 : !torch.vtensor<[5],f32>, !torch.int -> !torch.vtensor<[5,1],f32>
  %2 = torch.aten.sub.Tensor %1, %0, %int1 : !torch.vtensor<[5,1],f32>, !torch.vtensor<[5],f32>, !torch.int -> !torch.vtensor<[5,5],f32>
  return %2 : !torch.vtensor<[5,5],f32>
}
