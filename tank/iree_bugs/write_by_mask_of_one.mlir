func.func @forward(%arg0: !torch.vtensor<[1],i1>, %arg1: !torch.vtensor<[1,2,2,2],f32>, %arg2: !torch.vtensor<[],f32>) -> !torch.vtensor<[1,2,2,2],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %false = torch.constant.bool false
  %0 = torch.prim.ListConstruct %arg0 : (!torch.vtensor<[1],i1>) -> !torch.list<optional<vtensor>>
  %1 = torch.aten.index_put %arg1, %0, %arg2, %false : !torch.vtensor<[1,2,2,2],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[1,2,2,2],f32>
  return %1 : !torch.vtensor<[1,2,2,2],f32>
}
